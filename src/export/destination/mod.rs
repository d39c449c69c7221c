//! A chain's folder, on a disk or in a bucket. Every change to it is atomic, and is made only while the lock is held.

mod location;
mod lock;
mod upload;

use std::{fmt, fs, io, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::TryStreamExt;
pub use location::{Access, Location};
use lock::Lock;
use object_store::{ObjectStore, ObjectStoreExt, local::LocalFileSystem, path::Path};
pub(super) use upload::Upload;

use super::{ExportError, Result};
use crate::runtime::with_causes;

const LOCK: &str = "_blockhaul/lock";
/// On a disk an unfinished file has a name, which must be nowhere near a table's folder.
const STAGING: &str = "_blockhaul/staging";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The parts of all writers share the uplink: those of eight get through in this time at 0.6 Mbit/s.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub(super) struct Destination {
    store: Arc<dyn ObjectStore>,
    uploads: Uploads,
    root: Path,
    url: String,
    access: Access,
    lock: Lock,
}

enum Uploads {
    Folder(PathBuf),
    /// The same store, with more patience.
    Bucket(Arc<dyn ObjectStore>),
}

impl Destination {
    pub(super) async fn open(location: &Location, access: &Access, chain: &str) -> Result<Self> {
        let (uploads, store, root, url, lock) = match location {
            Location::Folder(folder) => {
                let folder = std::path::absolute(folder.join(chain)).unwrap_or_else(|_| folder.join(chain));
                let url = folder.display().to_string();
                let (store, lock) = open_folder(&folder).map_err(|error| failure("write to", &url, access, &error))?;
                (Uploads::Folder(folder), store, Path::default(), url, lock)
            }
            Location::Bucket(bucket) => {
                let root = bucket.prefix.clone().join(chain);
                let url = bucket.url_of(&root);
                let unusable = |reason| ExportError::Unsuitable(format!("cannot use {url}: {reason}"));
                let store = bucket.store(access, REQUEST_TIMEOUT).map_err(unusable)?;
                let uploads = bucket.store(access, UPLOAD_TIMEOUT).map_err(unusable)?;
                let lock = Lock::of_object(Arc::clone(&store), below(&root, LOCK)).await;
                let lock = lock.map_err(|error| failure("write to", &url, access, &error))?;
                (Uploads::Bucket(uploads), store, root, url, lock)
            }
        };
        let lock = lock.ok_or_else(|| ExportError::Busy(url.clone()))?;
        Ok(Self { store, uploads, root, url, access: access.clone(), lock })
    }

    pub(super) fn url_of(&self, name: &str) -> String {
        format!("{self}/{name}")
    }

    /// The name within `folder` and the size of each file, at any depth.
    pub(super) async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        let path = below(&self.root, folder);
        let name = |file: &Path| file.as_ref().get(path.as_ref().len() + 1..).unwrap_or_default().to_owned();
        let files = self.store.list(Some(&path)).map_ok(|file| (name(&file.location), file.size));
        files.try_collect().await.map_err(|error| self.failure("list", folder, &error))
    }

    pub(super) async fn read(&self, name: &str) -> Result<Option<Bytes>> {
        match async { self.store.get(&below(&self.root, name)).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            read => read.map(Some).map_err(|error| self.failure("read", name, &error)),
        }
    }

    pub(super) async fn write(&self, name: &str, text: String) -> Result<()> {
        self.check_lock()?;
        let put = self.store.put(&below(&self.root, name), text.into()).await;
        put.map(drop).map_err(|error| self.failure("write", name, &error))
    }

    pub(super) async fn delete(&self, name: &str) -> Result<()> {
        self.check_lock()?;
        match self.store.delete(&below(&self.root, name)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failure("delete", name, &error)),
        }
    }

    pub(super) async fn release(&self) {
        self.lock.release().await;
    }

    fn check_lock(&self) -> Result<()> {
        match self.lock.is_held() {
            true => Ok(()),
            false if self.lock.is_lost() => Err(ExportError::LockLost(self.url.clone())),
            false => Err(self.failure("renew", LOCK, &io::Error::from(io::ErrorKind::TimedOut))),
        }
    }

    fn failure(&self, action: &'static str, name: &str, error: &dyn std::error::Error) -> ExportError {
        failure(action, &self.url_of(name), &self.access, error)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

fn open_folder(folder: &std::path::Path) -> io::Result<(Arc<dyn ObjectStore>, Option<Lock>)> {
    let staging = folder.join(STAGING);
    fs::create_dir_all(&staging)?;
    let lock = Lock::of_file(&folder.join(LOCK))?;
    if lock.is_some() {
        fs::remove_dir_all(&staging)?;
        fs::create_dir(staging)?;
    }
    let store = LocalFileSystem::new_with_prefix(folder)?.with_fsync(true).with_automatic_cleanup(true);
    Ok((Arc::new(store), lock))
}

fn below(root: &Path, name: &str) -> Path {
    name.split('/').fold(root.clone(), Path::join)
}

fn failure(action: &'static str, place: &str, access: &Access, error: &dyn std::error::Error) -> ExportError {
    let reason = access.redact(with_causes(error)).replace(char::is_control, " ");
    ExportError::Destination { action, place: place.into(), reason }
}

#[cfg(test)]
mod tests {
    use axum::{
        Router,
        http::{Method, StatusCode, Uri},
    };
    use tokio::time;

    use super::*;

    #[tokio::test]
    async fn an_upload_may_take_minutes() {
        let bucket = Router::new().fallback(async |method: Method, uri: Uri, _body: Bytes| {
            if uri.path().ends_with("slow") {
                time::pause();
                time::advance(Duration::from_secs(600)).await;
                time::resume();
                time::sleep(Duration::from_millis(20)).await;
            }
            (if method == Method::PUT { StatusCode::OK } else { StatusCode::NOT_FOUND }, [("etag", "1")])
        });
        let (endpoint, _server) = crate::synthetic::serve(bucket).await.unwrap();
        let variables =
            [("AWS_ENDPOINT_URL", endpoint.as_str()), ("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "key")]
                .map(|(name, value)| (name.into(), value.into()));
        let access = Access { variables: variables.into(), ..Access::default() };
        let destination = Destination::open(&Location::parse("s3://lake").unwrap(), &access, "chain").await.unwrap();
        let mut upload = Arc::new(destination).upload("slow");
        upload.append(vec![1]).await.unwrap();
        assert_eq!(upload.publish().await.map_err(|error| error.to_string()), Ok(()));
    }
}
