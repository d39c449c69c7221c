//! The release binary against the synthetic node and an embedded server, in situations that one throughput figure does
//! not show. Arguments pick the scenarios whose names contain them.

mod breadth;
mod distance;
mod limits;
mod plot;
mod scale;
mod support;
mod tip;
mod yardsticks;

use blockhaul::store::embedded::EmbeddedServer;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() {
    let filters: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_chosen = |name: &str| filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
    let folder = tempfile::tempdir().unwrap();
    let server = EmbeddedServer::open(folder.path()).await.unwrap();
    let url = server.url();

    for (name, uses_socket) in [("tip_subscribed", true), ("tip_polled", false)] {
        if is_chosen(name) {
            println!("{name}: {}", tip::follow(&url, name, uses_socket).await);
        }
    }
    for (name, is_bucket, tells) in [("cap_bucket", true, false), ("cap_window_retry_after", false, true)] {
        if is_chosen(name) {
            println!("{name}: {}", limits::sync_under_cap(&url, name, is_bucket, tells).await);
        }
    }
    if is_chosen("workers") {
        let [one, three] = [limits::share_sync(&url, 1).await, limits::share_sync(&url, 3).await];
        println!("workers: one in {one:.1} s, three in {three:.1} s: {:.2} times as fast", one / three);
    }
    breadth::run(&url, is_chosen).await;
    if is_chosen("partitions") {
        println!("partitions: {}", scale::many_partitions(&url).await);
    }
    if is_chosen("long_load") {
        println!("long_load: {}", scale::long_load().await);
    }
}
