use std::{process::ExitCode, sync::Arc};

use clap::ArgMatches;

use super::{Failure, Result, say, signals::Stop, sync, target};
use crate::{
    config::{Origin, Settings, catalog},
    observe::{Console, units},
    store::{Claim, Query, SchemaName, WriterLock, connection::Database},
    synthetic::{self, Node, SyntheticChain},
};

const MOST_BLOCKS: u64 = 50_000;
const SAMPLE_QUERY: &str = r"SELECT address AS token, count(*) AS transfers FROM logs
WHERE topic0 = '\xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef'
GROUP BY 1 ORDER BY 2 DESC LIMIT 3;";

pub(super) const SCHEMA: &str = "demo";

pub(super) async fn run(arguments: &ArgMatches, settings: &Settings, console: &Console) -> Result<ExitCode> {
    let blocks = arguments.get_one::<u64>("blocks").copied().filter(|blocks| (1..=MOST_BLOCKS).contains(blocks));
    let blocks = blocks.ok_or_else(|| Failure::usage(format!("--blocks takes a number from 1 to {MOST_BLOCKS}")))?;
    // The settings of a real sync may be lying about, and its schema is not the demo's to take.
    let schema = settings.schema()?.filter(|_| settings.origin(catalog::DATABASE_SCHEMA) == Some(Origin::Flag));
    let schema = schema.unwrap_or_else(|| SchemaName::parse(SCHEMA).expect("the name is valid"));

    let stop = Stop::on_signals()?;
    tracing::info!("generating {} mainnet-sized blocks", units::count(blocks));
    let (generated, chain) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || generated.send(SyntheticChain::generate(blocks, synthetic::MAINNET_TRANSACTIONS)));
    let prepare = async {
        let database = target::open(settings).await?;
        clear_earlier_demo(&database, &schema).await?;
        Ok::<_, Failure>((database, chain.await.expect("generating does not panic")))
    };
    let (database, chain) = stop.unless_requested(prepare).await.ok_or_else(|| Failure::new("interrupted"))??;
    let (url, _node) = synthetic::serve(Arc::new(Node::new(chain)).router()).await?;

    let chosen = [
        (catalog::RPC_URL, url),
        (catalog::DATABASE_SCHEMA, schema.as_str().into()),
        (catalog::FAST_SYNC_ONLY, "true".into()),
        (catalog::FAST_SYNC_END_HEIGHT, (blocks - 1).to_string()),
        (catalog::HTTP_ADDR, "off".into()),
        (catalog::ALERT_WEBHOOK_URL, String::new()),
    ];
    sync::run(&settings.for_other_chain("demo", &chosen), console, &stop, None).await?;

    say(format_args!("\n{SAMPLE_QUERY}\n"));
    let query = SAMPLE_QUERY.replace("FROM logs", &format!("FROM {}.logs", schema.quoted()));
    for row in database.connect().await?.rows(&query, &[]).await? {
        let token = alloy_primitives::hex::encode_prefixed(row.get::<_, &[u8]>(0));
        say(format_args!("  {token}  {:>7}", units::count(row.get::<_, i64>(1).unsigned_abs())));
    }
    Ok(ExitCode::SUCCESS)
}

/// Any other chain stays, and the sync then refuses its schema.
async fn clear_earlier_demo(database: &Database, schema: &SchemaName) -> Result<()> {
    let claim = Claim::take(database, &Arc::new(WriterLock::new(schema.clone()))).await?;
    if claim.inventory().await?.is_some_and(|held| held.chain.id == synthetic::CHAIN_ID) {
        claim.drop_tables().await?;
    }
    Ok(())
}
