//! Decides what is worth waking someone for.

use std::time::{Duration, Instant};

use super::{
    Options, Watched,
    webhook::{Event, Webhook},
};
use crate::observe::units;

const CHECK: Duration = Duration::from_millis(250);
/// A stall that lasts, or that comes and goes, is reported no more often than this.
const BETWEEN_STALLS: Duration = Duration::from_secs(1800);

/// Does nothing without `ALERT_WEBHOOK_URL`.
pub struct Alerts {
    webhook: Option<Webhook>,
    stall: Duration,
}

impl Alerts {
    pub fn new(options: &Options) -> Self {
        Self { webhook: options.webhook.clone().map(Webhook::new), stall: options.stall }
    }

    pub fn export_failed(&self, chain: Option<&str>, error: &str) {
        self.post(Event::Failed, chain, format!("export stopped: {error}"));
    }

    pub fn export_stalled(&self, chain: Option<&str>, error: &str) {
        self.post(Event::Stalled, chain, format!("export keeps trying after: {error}"));
    }

    pub fn failed(&self, chain: Option<&str>, error: &str) {
        self.post(Event::Failed, chain, format!("stopped: {error}"));
    }

    pub fn finished(&self, chain: &Watched) {
        let last = chain.progress.snapshot().highest.unwrap_or_default();
        self.post(Event::Completed, Some(&chain.name), format!("synced and indexed up to block {last}"));
    }

    /// Reports reaching the tip, stalls and their ends, until dropped.
    pub async fn watch(&self, chain: &Watched) -> ! {
        let post = |event, message| self.post(event, Some(&chain.name), message);
        let (mut has_reached_tip, mut is_stalled, mut reported_at) = (false, false, None::<Instant>);
        loop {
            tokio::time::sleep(CHECK).await;
            let snapshot = chain.progress.snapshot();
            let block = snapshot.highest.map_or("no block".into(), |highest| format!("block {highest}"));
            if snapshot.since_at_tip.is_some() && !std::mem::replace(&mut has_reached_tip, true) {
                post(Event::Completed, format!("indexed, and at the tip with {block}"));
            }
            if snapshot.idle > self.stall && reported_at.is_none_or(|at| at.elapsed() > BETWEEN_STALLS) {
                let (idle, phase) = (units::duration(snapshot.idle), snapshot.phase().name());
                post(Event::Stalled, format!("nothing has been stored for {idle} ({phase}, with {block})"));
                (is_stalled, reported_at) = (true, Some(Instant::now()));
            } else if snapshot.idle <= self.stall && std::mem::take(&mut is_stalled) {
                post(Event::Resumed, format!("going again, with {block}"));
            }
        }
    }

    /// Gives what is still queued a few seconds to go out.
    pub async fn flush(self) {
        if let Some(webhook) = self.webhook {
            webhook.flush().await;
        }
    }

    fn post(&self, event: Event, chain: Option<&str>, message: String) {
        if let Some(webhook) = &self.webhook {
            webhook.post(event, chain, message);
        }
    }
}
