//! The place where the files are, and their bytes.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Read},
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::Arc,
};

use alloy_primitives::B256;
use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::{ArchiveError, Flaw, mirror::Mirror};
use crate::source::rpc::NodeUrl;

/// Of a listing, or a file of checksums.
const LARGEST_TEXT: u64 = 8 << 20;
/// A mirror's files up to this size are taken in one piece, which lets their checksums be checked.
const LARGEST_WHOLE: u64 = 8 << 20;

#[derive(Clone, Debug)]
pub enum Location {
    Folder(PathBuf),
    Mirror(NodeUrl),
}

pub(super) enum Store {
    Folder(PathBuf),
    Mirror(Arc<Mirror>),
}

impl Store {
    pub(super) fn at(location: &Location) -> Result<Self, ArchiveError> {
        match location {
            Location::Folder(folder) => Ok(Self::Folder(folder.clone())),
            Location::Mirror(url) => match Mirror::new(url) {
                Ok(mirror) => Ok(Self::Mirror(Arc::new(mirror))),
                Err(flaw) => Err(ArchiveError { subject: url.to_string(), flaw }),
            },
        }
    }

    /// With no `name`, the place itself is at fault.
    pub(super) fn blame(&self, name: &str, flaw: Flaw) -> ArchiveError {
        ArchiveError { subject: if name.is_empty() { self.to_string() } else { format!("{name} in {self}") }, flaw }
    }

    /// Text that has the files' names in it.
    pub(super) async fn listing(&self) -> Result<String, Flaw> {
        match self {
            Self::Folder(folder) => {
                let folder = folder.clone();
                let line = |entry: io::Result<fs::DirEntry>| Ok(format!("{}\n", entry?.file_name().display()));
                blocking(move || fs::read_dir(folder)?.map(line).collect()).await
            }
            Self::Mirror(_) => match self.text("").await? {
                Some(page) => Ok(page),
                None => Ok(self.text("index.html").await?.unwrap_or_default()),
            },
        }
    }

    /// `None` if there is no such file.
    pub(super) async fn text(&self, name: &str) -> Result<Option<String>, Flaw> {
        let bytes = match self {
            Self::Folder(folder) => {
                let (path, mut bytes) = (folder.join(name), Vec::new());
                blocking(move || match File::open(path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                    file => file?.take(LARGEST_TEXT).read_to_end(&mut bytes).map(|_| Some(bytes)),
                })
                .await?
            }
            Self::Mirror(mirror) => mirror.page(name, LARGEST_TEXT).await?,
        };
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Also tells the file's length.
    pub(super) async fn open(&self, name: &str) -> Result<(Content, u64), Flaw> {
        match self {
            Self::Folder(folder) => {
                let path = folder.join(name);
                blocking(move || {
                    let file = File::open(path)?;
                    let length = file.metadata()?.len();
                    Ok((Content::Local(Arc::new(file)), length))
                })
                .await
            }
            Self::Mirror(mirror) => {
                let length = mirror.length(name).await?;
                let content = match length {
                    ..=LARGEST_WHOLE => Content::Downloaded(mirror.read(name, 0..length, length).await?),
                    _ => Content::Remote { mirror: Arc::clone(mirror), name: name.into(), length },
                };
                Ok((content, length))
            }
        }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Mirror(mirror) => mirror.fmt(f),
        }
    }
}

pub(super) enum Content {
    Local(Arc<File>),
    Downloaded(Bytes),
    Remote { mirror: Arc<Mirror>, name: String, length: u64 },
}

impl Content {
    /// The `range` lies within the file.
    pub(super) async fn read(&self, range: Range<u64>) -> Result<Bytes, Flaw> {
        match self {
            Self::Local(file) => {
                let (file, mut bytes) = (Arc::clone(file), vec![0; (range.end - range.start) as usize]);
                blocking(move || file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())).await
            }
            Self::Downloaded(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Self::Remote { mirror, name, length } => mirror.read(name, range, *length).await,
        }
    }

    /// `None` for a file that is only ever seen in parts.
    pub(super) async fn sha256(&self, length: u64) -> Result<Option<B256>, Flaw> {
        const PIECE: u64 = 1 << 20;
        if matches!(self, Self::Remote { .. }) {
            return Ok(None);
        }
        let mut hasher = Sha256::new();
        for start in (0..length).step_by(PIECE as usize) {
            let piece = self.read(start..length.min(start + PIECE)).await?;
            hasher = blocking(move || Ok(hasher.chain_update(piece))).await?;
        }
        Ok(Some(B256::from_slice(&hasher.finalize())))
    }
}

async fn blocking<T: Send + 'static>(job: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T, Flaw> {
    Ok(tokio::task::spawn_blocking(job).await.map_err(io::Error::from)??)
}
