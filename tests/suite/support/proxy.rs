//! Stands between blockhaul and PostgreSQL, to strike at an exact statement.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UnixStream},
    sync::oneshot,
    task::JoinSet,
};

use super::{PATIENCE, Server};

pub struct Proxy {
    pub url: String,
    trap: Arc<Mutex<Option<Trap>>>,
    refusals_left: Arc<AtomicUsize>,
    _task: JoinSet<()>,
}

struct Trap {
    text: &'static [u8],
    passes_left: usize,
    sprung: oneshot::Sender<Tripped>,
}

/// The server has the statement, and the client will never hear the answer. Dropping this breaks the connection.
pub struct Tripped {
    _connection: (TcpStream, UnixStream),
}

impl Proxy {
    pub async fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("postgres://blockhaul@{}/postgres?sslmode=disable", listener.local_addr().unwrap());
        let (trap, socket) = (Arc::new(Mutex::new(None)), server.socket());
        let (mut task, shared) = (JoinSet::new(), Arc::clone(&trap));
        let refusals_left = Arc::new(AtomicUsize::new(0));
        let refusals = Arc::clone(&refusals_left);
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                if refusals.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
                    connections.spawn(relay(client, socket.clone(), Arc::clone(&shared)));
                }
            }
        });
        Self { url, trap, refusals_left, _task: task }
    }

    /// Hangs up on the next `count` connections, as a server does that is about to recover from a crash.
    pub fn refuse(&self, count: usize) {
        self.refusals_left.store(count, Relaxed);
    }

    /// Resolves at the `nth` message, from 1, that contains `text`.
    pub fn trip_at(&self, text: &'static str, nth: usize) -> impl Future<Output = Tripped> + use<> {
        let (sprung, tripped) = oneshot::channel();
        *self.trap.lock() = Some(Trap { text: text.as_bytes(), passes_left: nth - 1, sprung });
        async move { tokio::time::timeout(PATIENCE, tripped).await.unwrap_or_else(|_| panic!("{text} never came")).unwrap() }
    }
}

async fn relay(mut client: TcpStream, socket: PathBuf, trap: Arc<Mutex<Option<Trap>>>) -> Option<()> {
    client.set_nodelay(true).ok()?;
    let mut server = UnixStream::connect(socket).await.ok()?;
    let (mut up, mut down) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        tokio::select! {
            read = server.read(&mut down) => client.write_all(&down[..read.ok().filter(|&n| n > 0)?]).await.ok()?,
            read = client.read(&mut up) => {
                let message = &up[..read.ok().filter(|&n| n > 0)?];
                server.write_all(message).await.ok()?;
                let sprung = trap.lock().take_if(|trap| {
                    let is_match = message.windows(trap.text.len()).any(|window| window == trap.text);
                    is_match && trap.passes_left.checked_sub(1).map(|left| trap.passes_left = left).is_none()
                });
                if let Some(trap) = sprung {
                    return trap.sprung.send(Tripped { _connection: (client, server) }).ok();
                }
            }
        }
    }
}
