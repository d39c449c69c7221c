//! Watches the tip: by subscription while that delivers, and by polling otherwise.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tracing::Instrument;

use super::{
    NodeUrl, RpcError, RpcSource,
    subscription::{self, Feed},
};
use crate::chain::Head;

const POLLS_PER_BLOCK: u32 = 6;
/// How long a socket may lag behind polling before it is replaced.
const SILENCE: Duration = Duration::from_secs(3);

const STANDSTILL: Duration = Duration::from_secs(60);

pub struct Heads<'a> {
    source: &'a RpcSource,
    socket: Option<Socket>,
    /// The highest block seen, and when.
    highest: Option<(u64, Instant)>,
    block_time: Duration,
    heard_at: Option<Instant>,
    warn_after: Duration,
}

struct Socket {
    name: String,
    feed: watch::Receiver<Feed>,
    gone_silent: Arc<Notify>,
    is_delivering: bool,
    /// When polling first found a block that the socket had not announced.
    behind_since: Option<Instant>,
    _task: JoinSet<()>,
}

impl<'a> Heads<'a> {
    pub fn new(source: &'a RpcSource, subscription: Option<&NodeUrl>) -> Self {
        let socket = subscription.map(|url| {
            let ((sender, feed), gone_silent) = (watch::channel(Feed::Down), Arc::new(Notify::new()));
            let mut task = JoinSet::new();
            let following = subscription::follow(url.clone(), source.profile().id, sender, Arc::clone(&gone_silent));
            task.spawn(following.in_current_span());
            Socket { name: url.to_string(), feed, gone_silent, is_delivering: false, behind_since: None, _task: task }
        });
        Self {
            source,
            socket,
            highest: None,
            block_time: Duration::from_secs(1),
            heard_at: None,
            warn_after: STANDSTILL,
        }
    }

    /// The tip as next announced or polled, which may be the same as before. The first call returns at once.
    pub async fn next(&mut self) -> Result<Head, RpcError> {
        loop {
            let poll_at = self.heard_at.map_or_else(Instant::now, |heard_at| heard_at + self.poll_interval());
            let Some(socket) = &mut self.socket else {
                sleep_until(poll_at).await;
                return self.poll().await;
            };
            tokio::select! {
                biased;
                Ok(()) = socket.feed.changed() => {}
                () = sleep_until(poll_at) => return self.poll().await,
            }
            let feed = *socket.feed.borrow_and_update();
            (socket.is_delivering, socket.behind_since) = (matches!(feed, Feed::Announced(_)), None);
            match feed {
                Feed::Down => {}
                Feed::Announced(head) => {
                    self.note(head);
                    return Ok(head);
                }
                Feed::OtherChain(id) => return Err(self.source.other_chain(socket.name.clone(), id)),
            }
        }
    }

    async fn poll(&mut self) -> Result<Head, RpcError> {
        self.heard_at = Some(Instant::now());
        let idle = self.highest.map_or(Duration::ZERO, |(_, since)| since.elapsed());
        let mut head = self.source.latest().await?;
        if self
            .highest
            .is_none_or(|(highest, _)| head.number < highest || head.number == highest && idle > 2 * self.block_time)
        {
            head = self.source.highest_beside(head).await;
        }
        if idle > self.warn_after.max(10 * self.block_time) {
            tracing::warn!(
                "the tip of {} has stood at block {} for {} s",
                self.source.name(),
                head.number,
                idle.as_secs()
            );
            self.warn_after = 2 * idle;
        }
        if self.note(head)
            && let Some(socket) = &mut self.socket
        {
            socket.is_delivering = false;
            if socket.behind_since.get_or_insert_with(Instant::now).elapsed() > SILENCE {
                socket.behind_since = None;
                socket.gone_silent.notify_waiters();
            }
        }
        Ok(head)
    }

    /// Tells whether the chain has grown.
    fn note(&mut self, head: Head) -> bool {
        let now = Instant::now();
        self.heard_at = Some(now);
        let (highest, since) = *self.highest.get_or_insert((head.number, now));
        let has_grown = head.number > highest;
        if has_grown {
            let each = (now - since).div_f64((head.number - highest) as f64);
            self.block_time = (self.block_time + each) / 2;
            (self.highest, self.warn_after) = (Some((head.number, now)), STANDSTILL);
        }
        has_grown
    }

    /// Even a socket that delivers is checked on, since one can stay open and say nothing.
    fn poll_interval(&self) -> Duration {
        let block_time = self.highest.map_or(self.block_time, |(_, since)| self.block_time.max(since.elapsed()));
        if self.socket.as_ref().is_some_and(|socket| socket.is_delivering) {
            (3 * block_time / 2).clamp(Duration::from_secs(1), Duration::from_secs(20))
        } else {
            (block_time / POLLS_PER_BLOCK).clamp(Duration::from_millis(20), Duration::from_secs(1))
        }
    }
}
