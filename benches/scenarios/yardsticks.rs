//! What a job would take if one part were all there is to it, on every core.

use std::{
    io::Write,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Instant,
};

use blockhaul::{
    chain::{Level, Profile, Verifier},
    source::rpc::decode::{self, BlockPart},
    synthetic::{CHAIN_ID, Recording},
};
use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, future::join_all, stream};
use rayon::prelude::*;
use serde_json::{Value, json};
use tokio_postgres::Client;

use crate::support::{connect, drop_schema};

const SETTINGS: &str = "SET synchronous_commit = off; SET default_toast_compression = lz4;
    SET maintenance_work_mem = '256MB'; SET max_parallel_maintenance_workers = 0";
/// The tables that a sync fills, largest first, each with its block column, its indexes and its columns.
const TABLES: &str = "
    SELECT relname::text, CASE relname WHEN 'blocks' THEN 'number' ELSE 'block_number' END,
           ARRAY(SELECT regexp_replace(pg_get_indexdef(indexrelid), 'INDEX .* USING', 'INDEX ON floor.' || relname || ' USING')
                 FROM pg_index WHERE indrelid = c.oid),
           (SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)
    FROM pg_class c WHERE relnamespace = $1::text::regnamespace AND relkind IN ('r', 'p')
     AND NOT relispartition AND relname !~ '^blockhaul_'
    ORDER BY reltuples DESC";

/// A synced schema's rows as ready binary COPY data, and what it takes to make its tables again.
pub(crate) struct Floor {
    tables: String,
    /// Each table's name with a statement that reads a part of it.
    reads: Vec<(String, String)>,
    files: Vec<(String, Bytes)>,
    indexes: Vec<String>,
}

impl Floor {
    pub(crate) async fn of(database_url: &str, schema: &str, blocks: u64) -> Self {
        let (client, width) = (connect(database_url).await, blocks.div_ceil(cores() as u64));
        let (mut tables, mut reads, mut indexes) = ("CREATE SCHEMA floor;".to_owned(), Vec::new(), Vec::new());
        for row in client.query(TABLES, &[&schema]).await.unwrap() {
            let (table, column): (String, &str) = (row.get(0), row.get(1));
            tables += &format!("CREATE TABLE floor.{table} ({});", row.get::<_, &str>(3));
            for start in (0..blocks).step_by(width as usize) {
                let rows = format!(
                    "SELECT * FROM {schema}.{table} WHERE {column} >= {start} AND {column} < {start} + {width}"
                );
                reads.push((table.clone(), format!("COPY ({rows}) TO STDOUT BINARY")));
            }
            indexes.extend(row.get::<_, Vec<String>>(2));
        }
        let mut floor = Self { tables, reads, files: Vec::new(), indexes };
        for (table, copy) in &floor.reads {
            let rows: Vec<_> = client.copy_out(copy).await.unwrap().try_collect().await.unwrap();
            floor.files.push((table.clone(), rows.concat().into()));
        }
        floor
    }

    /// The seconds to connect, and to send out every row.
    pub(crate) async fn read(&self, database_url: &str) -> f64 {
        let began = Instant::now();
        let read = async |client: &Client, (_, copy): &(String, String)| {
            client.copy_out(copy).await.unwrap().try_for_each(async |_| Ok(())).await.unwrap();
        };
        share_out(&sessions(database_url).await, &self.reads, read).await;
        began.elapsed().as_secs_f64()
    }

    /// The seconds to connect, create the tables, take in the rows and build the same indexes.
    pub(crate) async fn write(&self, database_url: &str) -> f64 {
        drop_schema(database_url, "floor").await;
        let began = Instant::now();
        let clients = sessions(database_url).await;
        clients[0].batch_execute(&self.tables).await.unwrap();
        let copy = async |client: &Client, (table, data): &(String, Bytes)| {
            let mut sink = Box::pin(client.copy_in(&format!("COPY floor.{table} FROM STDIN BINARY")).await.unwrap());
            for piece in data.chunks(1 << 18) {
                sink.feed(data.slice_ref(piece)).await.unwrap();
            }
            sink.as_mut().finish().await.unwrap();
        };
        share_out(&clients, &self.files, copy).await;
        share_out(&clients, &self.indexes, async |client, index| client.batch_execute(index).await.unwrap()).await;
        let seconds = began.elapsed().as_secs_f64();
        drop_schema(database_url, "floor").await;
        seconds
    }
}

fn cores() -> usize {
    rayon::current_num_threads()
}

async fn sessions(database_url: &str) -> Vec<Client> {
    let session = async |_| {
        let client = connect(database_url).await;
        client.batch_execute(SETTINGS).await.unwrap();
        client
    };
    join_all((0..cores()).map(&session)).await
}

/// Each client takes the next item as soon as it is free.
async fn share_out<T>(clients: &[Client], items: &[T], work: impl AsyncFn(&Client, &T)) {
    let next = AtomicUsize::new(0);
    let take_turns = async |client| {
        while let Some(item) = items.get(next.fetch_add(1, Relaxed)) {
            work(client, item).await;
        }
    };
    join_all(clients.iter().map(&take_turns)).await;
}

/// The seconds to write as many bytes as the files in `folder` have, and to wait for the disk.
pub(crate) fn disk_alone(folder: &Path) -> f64 {
    fn size(path: &Path) -> u64 {
        path.read_dir()
            .map_or_else(|_| path.metadata().unwrap().len(), |all| all.map(|it| size(&it.unwrap().path())).sum())
    }
    let (bytes, mut piece) = (size(folder), vec![0; 1 << 20]);
    fastrand::fill(&mut piece);
    let (mut file, began) = (tempfile::tempfile_in(folder).unwrap(), Instant::now());
    (0..bytes.div_ceil(1 << 20)).for_each(|_| file.write_all(&piece).unwrap());
    file.sync_all().unwrap();
    began.elapsed().as_secs_f64()
}

/// The seconds to fetch every block's JSON and drop it, with no more calls under way than a sync allows itself.
pub(crate) async fn node_alone(rpc_url: &str, blocks: u64) -> f64 {
    let (client, width) = (reqwest::Client::builder().no_proxy().build().unwrap(), (blocks / 500).clamp(1, 50));
    let requests: Vec<Value> = (0..blocks)
        .step_by(width as usize)
        .map(|start| (start..blocks.min(start + width)).flat_map(calls_for).collect())
        .collect();
    let (requests, began): (Vec<_>, _) = (requests.iter().map(Value::to_string).collect(), Instant::now());
    let fetch = async |request| {
        let mut response = client.post(rpc_url).body(request).send().await.unwrap();
        while response.chunk().await.unwrap().is_some() {}
    };
    stream::iter(requests).for_each_concurrent(64, fetch).await;
    began.elapsed().as_secs_f64()
}

fn calls_for(number: u64) -> [Value; 2] {
    [(0, "eth_getBlockByNumber"), (1, "eth_getBlockReceipts")]
        .map(|(id, method)| json!({"id": id, "method": method, "params": [format!("{number:#x}"), true]}))
}

/// The seconds to decode and verify every block, from JSON that is in memory.
pub(crate) fn processor_alone(recording: &Recording, blocks: u64) -> f64 {
    let verifier = Verifier { profile: Profile::of(CHAIN_ID), level: Level::Roots };
    let time = |number: u64| {
        let (reply, began) = (recording.respond(&calls_for(number).into()).concat(), Instant::now());
        let mut parts = decode::reply(&reply, 2).unwrap().into_iter().map(Result::unwrap);
        let (Some(BlockPart::Block(mut block)), Some(BlockPart::Receipts(receipts))) = (parts.next(), parts.next())
        else {
            panic!("the answers come in order");
        };
        block.receipts = receipts;
        verifier.verify(number, *block).unwrap();
        began.elapsed().as_secs_f64()
    };
    (0..blocks).into_par_iter().map(time).sum::<f64>() / cores() as f64
}
