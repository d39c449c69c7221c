//! Where an export goes, and the credentials with which it gets there.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use object_store::{
    ClientConfigKey, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    path::Path,
};

const FORMS: &str = "expected a folder, s3://bucket/prefix or gs://bucket/prefix";
/// A retry bears the first try's signature and token, which do not last.
const LONGEST_RETRYING: Duration = Duration::from_secs(300);
const AWS_KEYS: [&str; 2] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
const GOOGLE_KEYS: [&str; 4] = [
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
];

#[derive(Clone, Debug)]
pub enum Location {
    Folder(PathBuf),
    Bucket(Bucket),
}

#[derive(Clone, Debug)]
pub struct Bucket {
    cloud: Cloud,
    name: String,
    pub(super) prefix: Path,
}

#[derive(Clone, Copy, Debug)]
enum Cloud {
    Amazon,
    Google,
}

/// Has secrets, and so no `Debug`.
#[derive(Clone, Default)]
pub struct Access {
    /// Those that begin with `AWS_` or `GOOGLE_`.
    pub variables: BTreeMap<String, String>,
    /// Without a key, use the role of the machine or the pod.
    pub uses_ambient_credentials: bool,
}

impl Location {
    /// No error repeats the text, which may have a key in it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let Some((scheme, rest)) = text.split_once("://") else {
            // Most likely a URL that lacks a slash.
            return if text.is_empty() || text.contains(":/") {
                Err(FORMS.into())
            } else {
                Ok(Self::Folder(text.into()))
            };
        };
        let cloud = match scheme.to_lowercase().as_str() {
            "s3" | "s3a" => Cloud::Amazon,
            "gs" => Cloud::Google,
            "file" => {
                let path = url::Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
                return path.map(Self::Folder).ok_or_else(|| "expected an absolute path after file://".into());
            }
            _ => return Err(FORMS.into()),
        };
        if rest.contains(['@', '?', '#']) {
            return Err("a bucket's URL takes no credentials or options; give them in variables".into());
        }
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
            return Err("expected a bucket's name after the scheme; another server goes in AWS_ENDPOINT_URL".into());
        }
        let prefix = Path::parse(prefix).map_err(|_| "the prefix has an empty part, `..` or a control character")?;
        Ok(Self::Bucket(Bucket { cloud, name: name.into(), prefix }))
    }
}

impl Bucket {
    pub(super) fn url_of(&self, path: &Path) -> String {
        let scheme = match self.cloud {
            Cloud::Amazon => "s3",
            Cloud::Google => "gs",
        };
        format!("{scheme}://{}/{path}", self.name)
    }

    /// Asks nothing of the network yet. `timeout` is for a whole request, with the sending of its body.
    pub(super) fn store(&self, access: &Access, timeout: Duration) -> Result<Arc<dyn ObjectStore>, String> {
        let has = |name: &&str| access.variables.contains_key(*name);
        let (has_key, wanted) = match self.cloud {
            Cloud::Amazon => (AWS_KEYS.iter().all(has), AWS_KEYS.join(" and ")),
            Cloud::Google => (GOOGLE_KEYS.iter().any(has), GOOGLE_KEYS[0].into()),
        };
        // Left to itself, the client would ask a metadata address, and fail only after a long wait.
        if !has_key && !access.uses_ambient_credentials {
            return Err(format!("set {wanted}, or EXPORT_AMBIENT_CREDENTIALS=true to use the machine's own role"));
        }
        let retry_timeout = LONGEST_RETRYING.min(2 * timeout);
        let retry = RetryConfig { max_retries: 5, retry_timeout, ..RetryConfig::default() };
        let (limit, timeout) = (ClientConfigKey::Timeout, format!("{}s", timeout.as_secs()));
        let built: object_store::Result<Arc<dyn ObjectStore>> = match self.cloud {
            Cloud::Amazon => {
                let builder = AmazonS3Builder::new().with_config(AmazonS3ConfigKey::Client(limit), timeout);
                amazon(builder, access)?.with_bucket_name(&self.name).with_retry(retry).build().map(shared)
            }
            Cloud::Google => {
                let configure = |builder: GoogleCloudStorageBuilder, (key, value)| builder.with_config(key, value);
                let builder = GoogleCloudStorageBuilder::new().with_config(GoogleConfigKey::Client(limit), timeout);
                let builder = access.options("GOOGLE_").fold(builder, configure);
                builder.with_bucket_name(&self.name).with_retry(retry).build().map(shared)
            }
        };
        built.map_err(|error| access.redact(error.to_string()))
    }
}

fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
    Arc::new(store)
}

fn amazon(mut builder: AmazonS3Builder, access: &Access) -> Result<AmazonS3Builder, String> {
    for (name, value) in access.variables.iter().filter(|(name, _)| name.starts_with("AWS_")) {
        let Ok(key) = name.to_lowercase().parse::<AmazonS3ConfigKey>() else { continue };
        if value.contains(char::is_control) || name.contains("REGION") && value.contains([' ', '/']) {
            return Err(format!("{name} has a character that cannot be part of it"));
        }
        if name.starts_with("AWS_ENDPOINT") {
            let url = url::Url::parse(value).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            let url = url.filter(|_| !value.contains(['@', '?', ' ']));
            let url = url.ok_or(format!("{name} must be an http:// or https:// URL without credentials"))?;
            if url.scheme() == "http" {
                builder = builder.with_allow_http(true);
            }
        }
        builder = builder.with_config(key, value);
    }
    Ok(builder)
}

impl Access {
    /// The variables with this prefix that the client knows.
    fn options<K: std::str::FromStr>(&self, prefix: &str) -> impl Iterator<Item = (K, &String)> {
        let variables = self.variables.iter().filter(move |(name, _)| name.starts_with(prefix));
        variables.filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value)))
    }

    /// A server's refusal may quote the request, token and all, and a variable that should name a key's file may hold the key.
    pub(super) fn redact(&self, text: String) -> String {
        let is_secret = |name: &str| {
            ["KEY", "TOKEN", "PROXY", "CREDENTIALS", "SERVICE_ACCOUNT"].iter().any(|part| name.contains(part))
        };
        let secrets = self.variables.iter().filter(|(name, value)| is_secret(name) && value.len() > 3);
        secrets.fold(text, |text, (name, value)| text.replace(value, &format!("({name})")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_client_is_made_without_a_key_unless_that_is_asked_for() {
        for (url, variable) in [("s3://lake/raw", AWS_KEYS[0]), ("gs://lake", GOOGLE_KEYS[0])] {
            let Ok(Location::Bucket(bucket)) = Location::parse(url) else { panic!("{url}") };
            assert!(bucket.store(&Access::default(), Duration::from_secs(1)).unwrap_err().contains(variable));
        }
    }

    #[test]
    fn a_key_in_place_of_its_path_is_not_repeated() {
        let Ok(Location::Bucket(bucket)) = Location::parse("gs://lake") else { panic!() };
        for variable in GOOGLE_KEYS {
            let variables = [(variable.to_string(), r#"{"private_key": "SECRET"}"#.into())];
            let access = Access { variables: variables.into(), ..Access::default() };
            assert!(!bucket.store(&access, Duration::from_secs(1)).unwrap_err().contains("SECRET"), "{variable}");
        }
    }

    #[test]
    fn a_quoted_token_is_replaced_by_its_name() {
        let variables = [("AWS_SESSION_TOKEN", "t0ken"), ("AWS_REGION", "eu-west-1")];
        let access = Access { variables: variables.map(|(a, b)| (a.into(), b.into())).into(), ..Access::default() };
        assert_eq!(access.redact("eu-west-1 refused t0ken".into()), "eu-west-1 refused (AWS_SESSION_TOKEN)");
    }
}
