//! The real binary, in an empty folder and an empty environment.

use std::{fmt::Display, fs, path::Path, process::Stdio};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{PATIENCE, eventually};

pub struct Blockhaul {
    pub command: Command,
    folder: TempDir,
}

impl Blockhaul {
    pub fn new(arguments: &[&str]) -> Self {
        Self::of(Path::new(env!("CARGO_BIN_EXE_blockhaul")), arguments)
    }

    pub fn of(program: &Path, arguments: &[&str]) -> Self {
        let (mut command, folder) = (Command::new(program), TempDir::new().unwrap());
        let kept = ["PATH", "HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.args(arguments).env_clear().envs(kept).env("DATA_DIR", folder.path().join("data")).current_dir(&folder);
        command.env("HTTP_ADDR", "off").stdin(Stdio::null()).kill_on_drop(true);
        Self { command, folder }
    }

    pub fn with(mut self, variable: &str, value: impl Display) -> Self {
        self.command.env(variable, value.to_string());
        self
    }

    pub fn with_file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn start(mut self) -> Running {
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| fs::File::create(self.folder.path().join(name)).unwrap());
        Running { child: self.command.stdout(stdout).stderr(stderr).spawn().unwrap(), folder: self.folder }
    }

    pub async fn succeeds(self) -> Finished {
        self.exits_with(0).await
    }

    pub async fn exits_with(self, code: i32) -> Finished {
        self.start().exits_with(code).await
    }
}

pub struct Running {
    child: Child,
    folder: TempDir,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id().expect("it is running")
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn output(&self) -> Finished {
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| fs::read_to_string(self.folder.path().join(name)).unwrap());
        Finished { stdout, stderr }
    }

    pub async fn wait_until_it_says(&self, text: &str) {
        eventually(&format!("it says {text:?}"), async || self.output().all().contains(text)).await;
    }

    /// In kB, where the system tells.
    pub fn peak_memory(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()?)).ok()?;
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok())
    }

    pub async fn exits_with(mut self, code: i32) -> Finished {
        let status = tokio::time::timeout(PATIENCE, self.child.wait()).await;
        let finished = self.output();
        assert_eq!(status.ok().and_then(|status| status.unwrap().code()), Some(code), "{}", finished.all());
        finished
    }

    /// Ends a sync that follows the tip.
    pub async fn stop(self) -> Finished {
        self.signal(Signal::SIGTERM);
        self.exits_with(0).await
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("blockhaul said:\n{}", self.output().all());
        }
    }
}

pub struct Finished {
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn all(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn says(&self, texts: &[&str]) -> &Self {
        texts.iter().for_each(|text| assert!(self.all().contains(text), "expected {text:?} in:\n{}", self.all()));
        self
    }

    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(!self.all().contains(text), "did not expect {text:?} in:\n{}", self.all());
        self
    }
}
