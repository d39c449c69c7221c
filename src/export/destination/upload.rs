//! A file that no reader sees until it is published.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use object_store::{ObjectStoreExt, buffered::BufWriter, path::Path};
use tokio::{io::AsyncWriteExt, task::spawn_blocking};

use super::{Destination, STAGING, Uploads, below};
use crate::export::Result;

const PART: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 2;

pub(in crate::export) struct Upload {
    destination: Arc<Destination>,
    name: String,
    body: Body,
}

enum Body {
    /// A file under another name: the store's for it, and the system's.
    Staged {
        name: Path,
        path: Arc<PathBuf>,
    },
    Multipart(BufWriter),
}

impl Destination {
    pub(in crate::export) fn upload(self: &Arc<Self>, name: &str) -> Upload {
        let body = match &self.uploads {
            Uploads::Folder(folder) => {
                let staged = format!("{STAGING}/{:016x}", fastrand::u64(..));
                Body::Staged { name: below(&self.root, &staged), path: folder.join(staged).into() }
            }
            Uploads::Bucket(store) => {
                let writer = BufWriter::with_capacity(Arc::clone(store), below(&self.root, name), PART);
                Body::Multipart(writer.with_max_concurrency(PARTS_IN_FLIGHT))
            }
        };
        Upload { destination: Arc::clone(self), name: name.into(), body }
    }
}

impl Upload {
    /// Whether some of it may still be in memory until it is published.
    pub(in crate::export) fn is_buffered(&self) -> bool {
        matches!(self.body, Body::Multipart(_))
    }

    /// Returns how many bytes those were.
    pub(in crate::export) async fn append(&mut self, bytes: Vec<u8>) -> Result<u64> {
        let count = bytes.len() as u64;
        let appended = match &mut self.body {
            Body::Staged { path, .. } => {
                let path = Arc::clone(path);
                spawn_blocking(move || append_durably(&path, &bytes)).await.unwrap_or_else(|error| Err(error.into()))
            }
            Body::Multipart(writer) => writer.put(bytes.into()).await.map_err(io::Error::other),
        };
        appended.map(|()| count).map_err(|error| self.destination.failure("write", &self.name, &error))
    }

    pub(in crate::export) async fn publish(mut self) -> Result<()> {
        if let Err(error) = self.destination.check_lock() {
            self.abandon().await;
            return Err(error);
        }
        let Self { destination, name, body } = &mut self;
        let published = match body {
            Body::Staged { name: staged, .. } => {
                destination.store.rename(staged, &below(&destination.root, name)).await.map_err(io::Error::other)
            }
            Body::Multipart(writer) => writer.shutdown().await,
        };
        published.map_err(|error| destination.failure("write", name, &error))
    }

    /// Frees the disk, or the parts that a bucket would go on charging for.
    pub(in crate::export) async fn abandon(self) {
        let _never_visible_anyway = match self.body {
            // The store would remove the empty folder too, under the other uploads.
            Body::Staged { path, .. } => fs::remove_file(&*path).is_ok(),
            Body::Multipart(mut writer) => writer.abort().await.is_ok(),
        };
    }
}

/// A name is taken to mean a whole file, so the data must be on the disk before the name is. Piece by piece, the disk
/// works while the next rows are read.
fn append_durably(path: &std::path::Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::options().create(true).append(true).open(path)?;
    file.write_all(bytes)?;
    file.sync_data()
}
