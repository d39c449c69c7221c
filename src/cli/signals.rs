use std::io;

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

/// A request to stop: SIGINT or SIGTERM. A second one exits at once, which loses nothing either.
pub(super) struct Stop(watch::Receiver<bool>);

impl Stop {
    pub(super) fn on_signals() -> io::Result<Self> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (sender, receiver) = watch::channel(false);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                if sender.send_replace(true) {
                    std::process::exit(1);
                }
            }
        });
        Ok(Self(receiver))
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
