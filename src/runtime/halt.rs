//! A request to stop, which any number of tasks can wait for.

use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Halt(watch::Sender<bool>);

impl Halt {
    pub fn request(&self) {
        self.0.send_replace(true);
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn requested(&self) {
        self.0.subscribe().wait_for(|&is_requested| is_requested).await.map(drop).expect("this is a sender");
    }

    /// `None` if the request came first.
    pub async fn unless_requested<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.requested() => None,
            done = work => Some(done),
        }
    }
}
