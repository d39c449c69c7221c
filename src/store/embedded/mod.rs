//! A private PostgreSQL server, shared by the blockhaul processes that use its folder. The last one to leave stops it,
//! so one that a killed process left running is simply taken over.

mod account;
mod binaries;
mod cluster;

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use alloy_primitives::{hex, keccak256};
pub use binaries::find_psql;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use cluster::Cluster;

/// What is left of `sockaddr_un` after the socket's own name, on the strictest system.
const LONGEST_SOCKET_FOLDER: usize = 88;
const ESCAPED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

#[derive(Debug, thiserror::Error)]
pub enum EmbeddedError {
    #[error("PostgreSQL {version} is not installed, and {reason}. Run `{install}`, or set DATABASE_URL.")]
    NoServer { version: String, reason: String, install: String },
    #[error("psql is not installed. It comes with PostgreSQL's client package, such as postgresql-client on Debian.")]
    NoPsql,
    #[error("cannot use {} for the embedded database: {error}. Choose another DATA_DIR, or set DATABASE_URL.", .folder.display())]
    Folder { folder: PathBuf, error: io::Error },
    #[error("the embedded PostgreSQL server did not start:\n{0}")]
    Start(String),
    #[error("the embedded database's disk is full. Free some space for {} and run the same command again: nothing stored is lost.", .0.display())]
    DiskFull(PathBuf),
}

pub struct EmbeddedServer {
    data_dir: PathBuf,
    cluster: Cluster,
    /// Locked shared by everyone who uses the server.
    users: File,
}

impl EmbeddedServer {
    /// Creates and starts the server as needed.
    pub async fn open(data_dir: &Path) -> Result<Arc<Self>, EmbeddedError> {
        let data_dir = data_dir.to_owned();
        let open = move || {
            let server = Self::join(&data_dir).map_err(|error| EmbeddedError::Folder { folder: data_dir, error })?;
            server.start()?;
            Ok(Arc::new(server))
        };
        tokio::task::spawn_blocking(open).await.expect("starting the server does not panic")
    }

    /// Whether a server has ever run here. True too where that cannot be seen, so that opening it says why.
    pub fn exists_in(data_dir: &Path) -> bool {
        data_dir.join("postgres/data").try_exists().unwrap_or(true)
    }

    /// On the disk that a server here has, or would have.
    pub fn free_bytes_in(data_dir: &Path) -> Option<u64> {
        cluster::free_bytes(&data_dir.join("postgres"))
    }

    /// Needs no password, since only this user can reach the socket.
    pub fn url(&self) -> String {
        let folder = self.cluster.socket_folder.to_string_lossy();
        let host = utf8_percent_encode(&folder, ESCAPED_IN_URL);
        format!("postgres://blockhaul@/postgres?host={host}&port={}", self.cluster.port())
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    pub(super) fn log(&self) -> PathBuf {
        self.cluster.log()
    }

    pub(super) fn check_disk(&self) -> Result<(), EmbeddedError> {
        self.cluster.check_disk()
    }

    /// Starts it again if it has died.
    pub async fn ensure_running(self: &Arc<Self>) -> Result<(), EmbeddedError> {
        let server = Arc::clone(self);
        tokio::task::spawn_blocking(move || server.start()).await.expect("starting the server does not panic")
    }

    fn join(data_dir: &Path) -> io::Result<Self> {
        fs::create_dir_all(data_dir)?;
        let data_dir = data_dir.canonicalize()?;
        let home = private_folder(data_dir.join("postgres"))?;
        let socket_folder = socket_folder(&home.join("data"))?;
        let cluster = Cluster { home, socket_folder };
        let (_turn, users) = (cluster.take_turn()?, File::create(cluster.home.join("users.lock"))?);
        users.lock_shared()?;
        Ok(Self { data_dir, cluster, users })
    }

    fn start(&self) -> Result<(), EmbeddedError> {
        let _turn = self.cluster.take_turn().map_err(|error| self.cluster.unusable(error))?;
        self.cluster.start()
    }
}

impl Drop for EmbeddedServer {
    fn drop(&mut self) {
        if let Ok(_turn) = self.cluster.take_turn()
            && self.users.unlock().is_ok()
            && self.users.try_lock().is_ok()
        {
            self.cluster.stop();
            let _closing_unlocks_too = self.users.unlock();
        }
    }
}

/// This folder is all that keeps other users from connecting.
fn private_folder(path: PathBuf) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    let (found, user) = (path.symlink_metadata()?, nix::unistd::geteuid());
    if found.uid() != user.as_raw() {
        return Err(io::Error::other(format!("{} belongs to another user", path.display())));
    }
    if path.metadata()?.mode() & 0o077 != 0 {
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    }
    Ok(path)
}

/// The folder itself, or a short link to it where its path would not do as a socket's address or a URL's host.
fn socket_folder(folder: &Path) -> io::Result<PathBuf> {
    if folder.to_str().is_some_and(|path| path.len() <= LONGEST_SOCKET_FOLDER && !path.contains(',')) {
        return Ok(folder.to_owned());
    }
    let links = private_folder(format!("/tmp/blockhaul-{}", nix::unistd::geteuid()).into())?;
    let link = links.join(hex::encode(&keccak256(folder.as_os_str().as_encoded_bytes())[..8]));
    match std::os::unix::fs::symlink(folder, &link) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(link),
    }
}
