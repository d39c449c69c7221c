#![allow(unreachable_pub)]

mod database;
mod node;
mod process;
mod proxy;
pub mod rows;
mod served;
pub mod tls;

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
    time::Duration,
};

use blockhaul::synthetic::SyntheticChain;
pub use database::{Db, Server};
pub use node::{Call, Reply, Request, TestNode, error_for};
pub use process::{Blockhaul, Finished, Running};
pub use proxy::{Proxy, Tripped};
pub use served::Served;

/// The synthetic chain's name.
pub const CHAIN: &str = "chain_7357001";
/// The last block of [`chain`].
pub const TIP: u64 = 199;
/// Few enough for an unoptimised build.
pub const TRANSACTIONS: usize = 3;
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn chain() -> SyntheticChain {
    static CHAIN: LazyLock<SyntheticChain> = LazyLock::new(|| SyntheticChain::generate(TIP + 1, TRANSACTIONS));
    CHAIN.clone()
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(15)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.unwrap_or_else(|_| panic!("still waiting until {what}"));
}

/// For the tests that are ignored unless a variable names something outside the repository.
pub fn required_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("this test needs the variable {name}; see .ci/run"))
}

/// Never the same twice, and below those that the system hands out to other tests meanwhile.
pub fn free_port() -> u16 {
    // From anywhere, since another test process may be looking too.
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..30_000).into());
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Relaxed));
    ports.find(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}
