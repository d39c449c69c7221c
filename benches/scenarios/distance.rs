//! The node and the database, as if they were far away.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::Request,
    middleware::{Next, from_fn},
};
use blockhaul::synthetic::{self, Recording};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, UnixStream},
    sync::mpsc,
    task::JoinSet,
};

pub(crate) async fn distant_node(
    recording: &Arc<Recording>,
    round_trip: Duration,
) -> (String, JoinSet<std::io::Result<()>>) {
    let delay = move |request: Request, next: Next| async move {
        tokio::time::sleep(round_trip).await;
        next.run(request).await
    };
    synthetic::serve(Arc::clone(recording).router().layer(from_fn(delay))).await.unwrap()
}

/// The URL of a relay to the embedded server that adds `round_trip`, and does not narrow the link.
pub(crate) async fn distant_database(database_url: &str, round_trip: Duration) -> String {
    let config: tokio_postgres::Config = database_url.parse().unwrap();
    let tokio_postgres::config::Host::Unix(folder) = &config.get_hosts()[0] else { panic!("it listens on a socket") };
    let socket: PathBuf = folder.join(format!(".s.PGSQL.{}", config.get_ports()[0]));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://blockhaul@{}/postgres?sslmode=disable", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            client.set_nodelay(true).unwrap();
            let (client, server) = (client.into_split(), UnixStream::connect(&socket).await.unwrap().into_split());
            tokio::spawn(delay_line(client.0, server.1, round_trip / 2));
            tokio::spawn(delay_line(server.0, client.1, round_trip / 2));
        }
    });
    url
}

async fn delay_line(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, delay: Duration) {
    let (sender, mut under_way) = mpsc::channel(256);
    let receiving = async move {
        loop {
            let mut piece = Vec::with_capacity(64 << 10);
            from.read_buf(&mut piece).await.ok().filter(|&length| length > 0)?;
            sender.send((Instant::now() + delay, piece)).await.ok()?;
        }
    };
    let delivering = async move {
        loop {
            let (due, piece): (Instant, Vec<u8>) = under_way.recv().await?;
            tokio::time::sleep_until(due.into()).await;
            to.write_all(&piece).await.ok()?;
        }
    };
    let _closed: (Option<()>, Option<()>) = tokio::join!(receiving, delivering);
}
