//! Creates, starts and stops the server's process. Everything here blocks.

use std::{
    fs::{self, File},
    io,
    os::unix::net::UnixStream,
    path::{self, Path, PathBuf},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use nix::{
    sys::{
        signal::{Signal, kill},
        statvfs::statvfs,
    },
    unistd::Pid,
};

use super::{EmbeddedError, account::Account, binaries};
use crate::runtime::Throttled;

const SETTINGS: &str = include_str!("postgresql.conf");
const PID_LINE: usize = 0;
const PORT_LINE: usize = 3;
const STATUS_LINE: usize = 7;
const WAL_SEGMENT: u64 = 16 << 20;
/// Ample for writing out `shared_buffers`.
const LONGEST_CHECKPOINT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(5);
/// The processes of a server that has just died hold on to its folder for a moment.
const LINGERING: Duration = Duration::from_secs(30);

pub(super) struct Cluster {
    pub(super) home: PathBuf,
    pub(super) socket_folder: PathBuf,
}

/// Held while the server is started or stopped.
pub(super) struct Turn(File);

impl Drop for Turn {
    fn drop(&mut self) {
        // Closing is not enough while a forked child shares the descriptor.
        let _closing_unlocks_too = self.0.unlock();
    }
}

impl Cluster {
    pub(super) fn take_turn(&self) -> io::Result<Turn> {
        let file = File::create(self.home.join("control.lock"))?;
        file.lock()?;
        Ok(Turn(file))
    }

    pub(super) fn unusable(&self, error: io::Error) -> EmbeddedError {
        match error.kind() {
            io::ErrorKind::StorageFull => EmbeddedError::DiskFull(self.home.clone()),
            _ => EmbeddedError::Folder { folder: self.home.clone(), error },
        }
    }

    /// The server removes a WAL segment that it could not finish, so a full disk may have almost that much free.
    pub(super) fn check_disk(&self) -> Result<(), EmbeddedError> {
        match free_bytes(&self.home) {
            Some(..WAL_SEGMENT) => Err(EmbeddedError::DiskFull(self.home.clone())),
            _ => Ok(()),
        }
    }

    /// Why the server or `initdb` gave up. On a full disk the server cannot even log that.
    fn failure(&self, output: &str) -> EmbeddedError {
        if self.check_disk().is_err() || output.contains("No space left on device") {
            return EmbeddedError::DiskFull(self.home.clone());
        }
        let lines: Vec<_> = output.lines().collect();
        EmbeddedError::Start(lines[lines.len().saturating_sub(8)..].join("\n"))
    }

    /// Returns once the server accepts connections.
    pub(super) fn start(&self) -> Result<(), EmbeddedError> {
        if self.is_ready() {
            return Ok(());
        }
        let data = self.data();
        let account = Account::for_cluster(&data);
        let version = fs::read_to_string(data.join("PG_VERSION")).ok().and_then(|text| text.trim().parse().ok());
        let programs = binaries::find_server(account, version)?;
        if !data.exists() {
            self.create(account, &programs)?;
        }

        let (began, notice) = (Instant::now(), Throttled::default());
        let mut ours = None;
        while !self.is_ready() {
            if ours.as_ref().is_some_and(thread::JoinHandle::is_finished) {
                let log = fs::read_to_string(self.log()).unwrap_or_default();
                let is_lingering = log.contains("already exists") || log.contains("still in use");
                if !is_lingering || began.elapsed() > LINGERING {
                    return Err(self.failure(&log));
                }
                ours = None;
                sleep(20 * POLL);
            }
            if ours.is_none() && !self.is_listening() {
                ours = Some(self.spawn(account, &programs).map_err(|error| self.unusable(error))?);
            }
            if began.elapsed() > Duration::from_secs(3) && notice.is_due() {
                tracing::info!("waiting for the embedded PostgreSQL server to recover; see {}", self.log().display());
            }
            sleep(POLL);
        }
        Ok(())
    }

    /// Asks for a fast shutdown, which ends every session and writes a checkpoint.
    pub(super) fn stop(&self) {
        // A process id alone could be a stranger's by now.
        let Some(pid) = self.pid_file_line(PID_LINE).and_then(|pid| pid.parse().ok()).filter(|_| self.is_listening())
        else {
            return;
        };
        let pid = Pid::from_raw(pid);
        let stops_within = |signal, patience: Duration| {
            let (began, mut signal) = (Instant::now(), Some(signal));
            while kill(pid, signal.take()).is_ok() && self.pid_file_line(PID_LINE).is_some() {
                if began.elapsed() > patience {
                    return false;
                }
                sleep(POLL);
            }
            true
        };
        // A server that is asked while it restarts after a crash, as over a full disk, may wait for ever. Then it is
        // left to recover at its next start.
        let patience = if self.check_disk().is_ok() { LONGEST_CHECKPOINT } else { Duration::from_secs(2) };
        if !stops_within(Signal::SIGINT, patience) {
            stops_within(Signal::SIGQUIT, LINGERING);
        }
    }

    /// Made under another name, so that an interruption leaves nothing that looks like a database.
    fn create(&self, account: Account, programs: &Path) -> Result<(), EmbeddedError> {
        tracing::info!("creating the embedded database in {}", self.home.display());
        let draft = self.home.join(format!("draft-{}", std::process::id()));
        let initdb = || {
            for stale in self
                .home
                .read_dir()?
                .flatten()
                .filter(|entry| entry.file_name().to_string_lossy().starts_with("draft-"))
            {
                let _retried_next_time = fs::remove_dir_all(stale.path());
            }
            fs::create_dir(&draft)?;
            let (path, _handle) = account.hand_over(&draft)?;
            let options =
                ["--username=blockhaul", "--auth-local=trust", "--auth-host=reject", "--encoding=UTF8", "--locale=C"];
            account.command(&programs.join("initdb")).args(options).arg("-D").arg(path).output()
        };
        let output = initdb().map_err(|error| self.unusable(error))?;
        if !output.status.success() {
            return Err(self.failure(&String::from_utf8_lossy(&output.stderr)));
        }
        fs::rename(draft, self.data()).map_err(|error| self.unusable(error))
    }

    /// The thread ends with the server, and reaps it: a zombie would look like a running server to the next one.
    fn spawn(&self, account: Account, programs: &Path) -> io::Result<thread::JoinHandle<()>> {
        let settings = self.data().join("postgresql.conf");
        if fs::read_to_string(&settings).ok().as_deref() != Some(SETTINGS) {
            fs::write(settings, SETTINGS)?;
        }
        let (path, _handle) = account.hand_over(&self.data())?;
        let log = File::create(self.log())?;
        let mut command = account.command(&programs.join("postgres"));
        let mut server = command.arg("-D").arg(path).stdout(log.try_clone()?).stderr(log).spawn()?;
        Ok(thread::spawn(move || drop(server.wait())))
    }

    fn is_ready(&self) -> bool {
        self.pid_file_line(STATUS_LINE).is_some_and(|status| status == "ready") && self.is_listening()
    }

    fn is_listening(&self) -> bool {
        UnixStream::connect(self.socket_folder.join(format!(".s.PGSQL.{}", self.port()))).is_ok()
    }

    /// Part of the socket's name. The operator may have changed it, to open the server to TCP.
    pub(super) fn port(&self) -> u16 {
        self.pid_file_line(PORT_LINE).and_then(|port| port.parse().ok()).unwrap_or(5432)
    }

    fn pid_file_line(&self, line: usize) -> Option<String> {
        Some(fs::read_to_string(self.data().join("postmaster.pid")).ok()?.lines().nth(line)?.trim().to_owned())
    }

    fn data(&self) -> PathBuf {
        self.home.join("data")
    }

    pub(super) fn log(&self) -> PathBuf {
        self.home.join("server.log")
    }
}

/// On the disk where `folder` is, or would be made.
pub(super) fn free_bytes(folder: &Path) -> Option<u64> {
    let disk = path::absolute(folder).ok()?.ancestors().find_map(|folder| statvfs(folder).ok())?;
    u64::try_from(u128::from(disk.blocks_available()) * u128::from(disk.fragment_size())).ok()
}
