use std::{
    io::{self, IsTerminal},
    ops::Deref,
};

use futures::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

use crate::runtime::Halt;

/// A request to stop: SIGINT, SIGTERM, or a terminal that closes. A second one exits at once, which loses nothing either.
pub(super) struct Stop(Halt);

impl Stop {
    pub(super) fn on_signals() -> io::Result<Self> {
        Self::on([SignalKind::interrupt(), SignalKind::terminate()])
    }

    pub(super) fn on(kinds: impl IntoIterator<Item = SignalKind>) -> io::Result<Self> {
        // Without a terminal this may be `nohup`, whose wish to ignore a hangup stands.
        let hangup = io::stderr().is_terminal().then(SignalKind::hangup);
        let mut signals = kinds.into_iter().chain(hangup).map(signal).collect::<io::Result<Vec<_>>>()?;
        let hangup = hangup.map(|_| signals.len() - 1);
        let halt = Halt::default();
        let stop = Self(halt.clone());
        tokio::spawn(async move {
            loop {
                let (_, which, _) = select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
                // The shell and the kernel each send a hangup.
                if halt.is_requested() && Some(which) != hangup {
                    std::process::exit(1);
                }
                halt.request();
            }
        });
        Ok(stop)
    }
}

impl Deref for Stop {
    type Target = Halt;

    fn deref(&self) -> &Halt {
        &self.0
    }
}
