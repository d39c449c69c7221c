//! libpq's `sslmode` on rustls. The driver itself only knows whether to encrypt, not what to check.

use std::{path::Path, str::FromStr, sync::Arc};

use rustls::{
    ClientConfig, crypto,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{DatabaseUrl, certificate::Verifier};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl FromStr for SslMode {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Ok(match name {
            "disable" => Self::Disable,
            "allow" | "prefer" => Self::Prefer,
            "require" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" => Self::VerifyFull,
            _ => return Err("sslmode is one of disable, allow, prefer, require, verify-ca and verify-full"),
        })
    }
}

pub(super) fn connector(url: &DatabaseUrl) -> Result<MakeRustlsConnect, String> {
    let named = url.root_certificate.as_deref().filter(|path| *path != Path::new("system"));
    let in_home = std::env::home_dir().map(|home| home.join(".postgresql/root.crt")).filter(|path| path.exists());
    // As in libpq, having a root certificate makes even `require` check against it.
    let trusted = match named.or(in_home.as_deref().filter(|_| url.root_certificate.is_none())) {
        Some(path) if named.is_some() || url.ssl_mode >= SslMode::Require => Some(certificates("sslrootcert", path)?),
        None if url.ssl_mode == SslMode::VerifyFull => Some(rustls_native_certs::load_native_certs().certs),
        // Anyone can get a certificate from a public authority, so only the name would make it mean something.
        None if url.root_certificate.is_some() => return Err("sslrootcert=system needs sslmode=verify-full".into()),
        None if url.ssl_mode == SslMode::VerifyCa => return Err("sslmode=verify-ca needs sslrootcert=FILE".into()),
        _ => None,
    };

    let builder = ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
    let algorithms = builder.crypto_provider().signature_verification_algorithms;
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    let verifier = Verifier { trusted, checks_name: url.ssl_mode == SslMode::VerifyFull, algorithms };
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match &url.client_identity {
        None => builder.with_no_client_auth(),
        Some((certificate, key)) => {
            let unreadable = |error: &dyn std::error::Error| format!("cannot use sslkey {}: {error}", key.display());
            let private = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(&error))?;
            builder.with_client_auth_cert(certificates("sslcert", certificate)?, private).map_err(|e| unreadable(&e))?
        }
    };
    Ok(MakeRustlsConnect::new(config))
}

fn certificates(parameter: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        Ok(_) => Err(format!("{parameter} {} holds no PEM certificate", path.display())),
        Err(error) => Err(format!("cannot read {parameter} {}: {error}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_systems_roots_are_never_named_and_then_left_unchecked() {
        for (mode, is_accepted) in [("require", false), ("verify-ca", false), ("verify-full", true)] {
            let url = DatabaseUrl::parse(&format!("postgres://db/app?sslrootcert=system&sslmode={mode}")).unwrap();
            assert_eq!(connector(&url).is_ok(), is_accepted, "{mode}");
        }
    }
}
