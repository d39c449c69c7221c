//! `DATABASE_URL`, in libpq's form.

use std::{fmt, path::PathBuf, time::Duration};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_postgres::config::{Config, Host};

use super::tls::SslMode;
use crate::runtime::with_causes;

/// Displays without the user's password.
#[derive(Clone)]
pub struct DatabaseUrl {
    pub(super) config: Config,
    pub(super) ssl_mode: SslMode,
    pub(super) root_certificate: Option<PathBuf>,
    pub(super) client_identity: Option<(PathBuf, PathBuf)>,
    without_password: String,
}

const ESCAPING: &str = "write `@`, `/`, `?` and `%` in a password as %40, %2F, %3F and %25";

impl DatabaseUrl {
    /// The error never quotes the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let rest = text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://"));
        let rest = rest.ok_or("expected a URL such as postgres://user:password@host:5432/database")?;
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (user, server) = location.rsplit_once('@').unwrap_or(("", location));
        let (user, mut password) = user.split_once(':').map_or((user, None), |(user, secret)| (user, Some(secret)));
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let encode = |text: &str| utf8_percent_encode(&decode(text), NON_ALPHANUMERIC).to_string();

        let (mut ssl_mode, mut root_certificate, mut certificate, mut key) = (None, None, None, None);
        let (mut for_driver, mut for_psql) = (Vec::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let is_word = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            let (name, value) = pair.split_once('=').filter(|(name, _)| is_word(name)).ok_or(ESCAPING)?;
            match name {
                "password" => {
                    password = Some(value);
                    continue;
                }
                "sslmode" => ssl_mode = Some(value.parse()?),
                "sslrootcert" => root_certificate = Some(PathBuf::from(decode(value))),
                "sslcert" => certificate = Some(PathBuf::from(decode(value))),
                "sslkey" => key = Some(PathBuf::from(decode(value))),
                _ => for_driver.push(format!("{name}={}", encode(value))),
            }
            for_psql.push(pair);
        }
        if certificate.is_some() != key.is_some() {
            return Err("sslcert and sslkey go together".into());
        }

        let base = if user.is_empty() {
            format!("postgres://{server}")
        } else {
            format!("postgres://{}@{server}", encode(user))
        };
        let with_query = |query: String| if query.is_empty() { base.clone() } else { format!("{base}?{query}") };
        let mut config: Config = with_query(for_driver.join("&")).parse().map_err(|error| with_causes(&error))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err("the URL names no host; for a socket, add ?host=/var/run/postgresql".into());
        }
        if let Some(password) = password {
            config.password(percent_decode_str(password).collect::<Vec<u8>>());
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(10));
        }
        // A dead link should be noticed in under a minute, not after the system's two hours.
        config
            .keepalives_idle(Duration::from_secs(15))
            .keepalives_interval(Duration::from_secs(5))
            .keepalives_retries(4);

        let trusts_system = root_certificate.as_deref() == Some("system".as_ref());
        Ok(Self {
            config,
            ssl_mode: ssl_mode.unwrap_or(if trusts_system { SslMode::VerifyFull } else { SslMode::Prefer }),
            root_certificate,
            client_identity: certificate.zip(key),
            without_password: with_query(for_psql.join("&")),
        })
    }

    /// For a password that was kept out of the URL.
    pub fn or_password(mut self, password: Option<String>) -> Self {
        if let (None, Some(password)) = (self.config.get_password(), password) {
            self.config.password(password);
        }
        self
    }

    pub fn password(&self) -> Option<&[u8]> {
        self.config.get_password()
    }

    pub(super) fn is_socket(&self) -> bool {
        self.config.get_hostaddrs().is_empty()
            && self.config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)))
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.without_password)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_read_however_it_is_written_and_never_shown() {
        for (url, password) in [
            ("postgres://me:s3cret@db:5433/app", "s3cret"),
            ("postgresql://me:s3%40cret@db:5433/app", "s3@cret"),
            ("postgres://me:s3@c/r#et@db:5433/app", "s3@c/r#et"),
            ("postgres://me@db:5433/app?password=s3cret", "s3cret"),
        ] {
            let url = DatabaseUrl::parse(url).unwrap();
            assert_eq!(url.password(), Some(password.as_bytes()));
            assert_eq!(url.to_string(), "postgres://me@db:5433/app");
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_quoting_it() {
        for url in [
            "mysql://me:s3cret@db/app",
            "postgres://me:s3cret?x@db/app",
            "postgres://me:s3cret@db:port/app",
            "postgres://me:s3cret@db/app?sslmode=sometimes",
            "postgres://me:s3cret@/app",
        ] {
            let error = DatabaseUrl::parse(url).err().expect(url);
            assert!(!error.contains("s3cret"), "{error}");
        }
    }
}
