//! Who the server runs as. PostgreSQL refuses to run as root.

use std::{
    fs::File,
    io,
    os::{
        fd::AsRawFd,
        unix::{fs::MetadataExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    unistd::{User, geteuid},
};

const NOBODY: u32 = 65_534;

#[derive(Clone, Copy)]
pub(super) enum Account {
    Ours,
    Borrowed { user: u32, group: u32 },
}

impl Account {
    pub(super) fn for_cluster(cluster: &Path) -> Self {
        if !geteuid().is_root() {
            return Self::Ours;
        }
        let owner = cluster.metadata().ok().map(|folder| (folder.uid(), folder.gid())).filter(|owner| owner.0 != 0);
        let postgres = || User::from_name("postgres").ok()?.map(|user| (user.uid.as_raw(), user.gid.as_raw()));
        let (user, group) = owner.or_else(postgres).unwrap_or((NOBODY, NOBODY));
        Self::Borrowed { user, group }
    }

    /// In its own process group, so that Ctrl-C reaches blockhaul alone, and without our environment's secrets.
    pub(super) fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        let kept = ["PATH", "LD_LIBRARY_PATH"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.env_clear().envs(kept).env("LC_ALL", "C").current_dir("/").stdin(Stdio::null()).process_group(0);
        if let Self::Borrowed { user, group } = self {
            command.uid(user).gid(group);
        }
        command
    }

    /// Gives the account a folder, and a path by which its commands reach it while the handle lives.
    ///
    /// The folders above are root's and closed, so the path leads through an inherited descriptor.
    pub(super) fn hand_over(self, folder: &Path) -> io::Result<(PathBuf, Option<File>)> {
        let Self::Borrowed { user, group } = self else { return Ok((folder.to_owned(), None)) };
        std::os::unix::fs::chown(folder, Some(user), Some(group))?;
        let handle = File::open(folder)?;
        fcntl(&handle, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok((format!("/proc/self/fd/{}", handle.as_raw_fd()).into(), Some(handle)))
    }
}
