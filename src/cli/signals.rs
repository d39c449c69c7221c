use std::io::{self, IsTerminal};

use futures::future::select_all;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

/// A request to stop: SIGINT, SIGTERM, or a terminal that closes. A second one exits at once, which loses nothing either.
pub(super) struct Stop(watch::Receiver<bool>);

impl Stop {
    pub(super) fn on_signals() -> io::Result<Self> {
        Self::on([SignalKind::interrupt(), SignalKind::terminate()])
    }

    pub(super) fn on(kinds: impl IntoIterator<Item = SignalKind>) -> io::Result<Self> {
        // Without a terminal this may be `nohup`, whose wish to ignore a hangup stands.
        let hangup = io::stderr().is_terminal().then(SignalKind::hangup);
        let mut signals = kinds.into_iter().chain(hangup).map(signal).collect::<io::Result<Vec<_>>>()?;
        let hangup = hangup.map(|_| signals.len() - 1);
        let (sender, receiver) = watch::channel(false);
        tokio::spawn(async move {
            loop {
                let (_, which, _) = select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
                // The shell and the kernel each send a hangup.
                if sender.send_replace(true) && Some(which) != hangup {
                    std::process::exit(1);
                }
            }
        });
        Ok(Self(receiver))
    }

    pub(super) fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    pub(super) async fn requested(&self) {
        let _runtime_gone = self.0.clone().wait_for(|&is_requested| is_requested).await.is_err();
    }

    /// `None` if a stop came first.
    pub(super) async fn unless_requested<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            () = self.requested() => None,
        }
    }
}
