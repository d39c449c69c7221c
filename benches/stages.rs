//! The CPU stages on one core, over mainnet-sized synthetic blocks. Throughput is in bytes of JSON.

use blockhaul::{
    chain::{Block, Level, Profile, Verified, Verifier},
    dataset::Segment,
    source::rpc::decode::{self, BlockPart},
    synthetic::{CHAIN_ID, MAINNET_TRANSACTIONS, Node, SyntheticChain},
};
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BLOCKS: u64 = 10;

fn verify(blocks: Vec<Block>, level: Level) -> Vec<Verified> {
    let verifier = Verifier { profile: Profile::of(CHAIN_ID), level };
    blocks.into_iter().map(|block| verifier.verify(block.header.number, block).unwrap()).collect()
}

fn stages(criterion: &mut Criterion) {
    let chain = SyntheticChain::generate(BLOCKS + 1, MAINNET_TRANSACTIONS);
    let blocks: Vec<Block> = chain.blocks().skip(1).cloned().collect();
    let call = |id| {
        let method = ["eth_getBlockByNumber", "eth_getBlockReceipts"][id as usize % 2];
        json!({"id": id, "method": method, "params": [format!("{:#x}", 1 + id / 2), true]})
    };
    let reply = Node::new(chain).respond(&(0..2 * BLOCKS).map(call).collect());

    let mut group = criterion.benchmark_group(format!("{BLOCKS} blocks"));
    group.throughput(Throughput::BytesDecimal(reply.len() as u64));
    group.bench_function("decode", |bench| {
        bench.iter(|| decode::reply::<BlockPart>(reply.as_bytes(), 2 * BLOCKS as usize).unwrap());
    });
    for level in [Level::Structure, Level::Roots, Level::Senders] {
        group.bench_function(format!("verify {}", level.name()), |bench| {
            bench.iter_batched(|| blocks.clone(), |blocks| verify(blocks, level), BatchSize::PerIteration);
        });
    }
    let verified = verify(blocks, Level::Roots);
    group.bench_function("encode", |bench| bench.iter(|| Segment::encode(&verified).unwrap()));
}

criterion_group!(benches, stages);
criterion_main!(benches);
