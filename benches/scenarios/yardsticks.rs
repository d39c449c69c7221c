//! What a job would take if one part were all there is to it, on every core.

use std::time::Instant;

use blockhaul::{
    chain::{Level, Profile, Verifier},
    source::rpc::decode::{self, BlockPart},
    synthetic::{CHAIN_ID, Recording},
};
use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::support::{connect, drop_schema};

const SETTINGS: &str = "SET synchronous_commit = off; SET default_toast_compression = lz4;
    SET maintenance_work_mem = '256MB'; SET max_parallel_maintenance_workers = 0";
/// The tables that a sync fills, largest first, each with its block column and its indexes.
const TABLES: &str = "
    SELECT relname::text, CASE relname WHEN 'blocks' THEN 'number' ELSE 'block_number' END,
           ARRAY(SELECT regexp_replace(pg_get_indexdef(indexrelid), 'INDEX .* USING', 'INDEX ON floor.' || relname || ' USING')
                 FROM pg_index WHERE indrelid = c.oid)
    FROM pg_class c WHERE relnamespace = $1::text::regnamespace AND relkind IN ('r', 'p')
     AND NOT relispartition AND relname !~ '^blockhaul_'
    ORDER BY reltuples DESC";

/// In seconds.
pub(crate) struct Floor {
    /// To send out every row.
    pub(crate) read: f64,
    /// To take them in again as ready binary COPY data, and build the same indexes.
    pub(crate) write: f64,
}

pub(crate) async fn postgres_alone(database_url: &str, schema: &str, blocks: u64) -> Floor {
    let (client, cores) = (connect(database_url).await, rayon::current_num_threads());
    client.batch_execute("CREATE SCHEMA floor").await.unwrap();
    let (mut parts, mut indexes) = (Vec::new(), Vec::<String>::new());
    for row in client.query(TABLES, &[&schema]).await.unwrap() {
        let (table, column, width): (String, &str, _) = (row.get(0), row.get(1), blocks.div_ceil(cores as u64));
        client.batch_execute(&format!("CREATE TABLE floor.{table} (LIKE {schema}.{table})")).await.unwrap();
        for start in (0..blocks).step_by(width as usize) {
            let rows =
                format!("SELECT * FROM {schema}.{table} WHERE {column} >= {start} AND {column} < {start} + {width}");
            parts.push((table.clone(), format!("COPY ({rows}) TO STDOUT BINARY")));
        }
        indexes.extend(row.get::<_, Vec<String>>(2));
    }
    let session = async || {
        let client = connect(database_url).await;
        client.batch_execute(SETTINGS).await.unwrap();
        client
    };
    let clients = parking_lot::Mutex::new(futures::future::join_all((0..cores).map(|_| session())).await);
    let (take, give) = (|| clients.lock().pop().unwrap(), |client| clients.lock().push(client));

    let began = Instant::now();
    let read = |(table, copy): (String, String)| {
        let client = take();
        let reading = tokio::spawn(async move {
            let rows = client.copy_out(&copy).await.unwrap();
            let data = rows.try_fold(Vec::new(), async |mut data, row| Ok((data.extend_from_slice(&row), data).1));
            (Bytes::from(data.await.unwrap()), client)
        });
        async move {
            let (data, client) = reading.await.unwrap();
            give(client);
            (table, data)
        }
    };
    let files: Vec<_> = stream::iter(parts).map(read).buffer_unordered(cores).collect().await;
    let read = began.elapsed().as_secs_f64();
    client.batch_execute("CHECKPOINT").await.unwrap();

    let began = Instant::now();
    let copy = async |(table, mut data): (String, Bytes)| {
        let client = take();
        let mut sink = Box::pin(client.copy_in(&format!("COPY floor.{table} FROM STDIN BINARY")).await.unwrap());
        while !data.is_empty() {
            sink.feed(data.split_to(data.len().min(1 << 18))).await.unwrap();
        }
        sink.as_mut().finish().await.unwrap();
        give(client);
    };
    stream::iter(files).for_each_concurrent(cores, copy).await;
    let build = async |index: String| {
        let client = take();
        client.batch_execute(&index).await.unwrap();
        give(client);
    };
    stream::iter(indexes).for_each_concurrent(cores, build).await;
    let write = began.elapsed().as_secs_f64();
    drop_schema(database_url, "floor").await;
    Floor { read, write }
}

/// The seconds to fetch every block's JSON, and drop it.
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
    stream::iter(requests).for_each_concurrent(8, fetch).await;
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
    (0..blocks).into_par_iter().map(time).sum::<f64>() / rayon::current_num_threads() as f64
}
