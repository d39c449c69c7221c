mod summary;

use std::{process::ExitCode, sync::Arc, time::Instant};

use clap::{Arg, ArgMatches};

use super::{
    Failure, Result,
    arguments::{number, switch},
    say, say_json,
    signals::Stop,
    sync, target,
};
use crate::{
    chain::{Blocks, Profile, RangeSet, Span},
    config::Settings,
    inspect::verify::{Auditor, Holes, Outcome, Witness, strays},
    observe::Console,
    source::Source,
    store::{Claim, Overview, Reader, SchemaName, Session, WriterLock, connection::Database},
    sync::{Job, Repair},
};
use summary::{Mended, Summary};

/// Above every block number that a table can hold.
const OPEN_END: u64 = i64::MAX as u64;

pub(super) fn arguments() -> Vec<Arg> {
    vec![
        number("from", "The first block to audit [default: the first stored]"),
        number("to", "The last block to audit [default: the last stored]"),
        switch("against-node", "Also compare block hashes with the node's"),
        switch("repair", "Fetch damaged blocks again and replace them; no sync may be running"),
        switch("json", "Print the result as one JSON object"),
    ]
}

pub(super) async fn run(arguments: &ArgMatches, settings: &Settings, _console: &Console) -> Result<ExitCode> {
    let [from, to] = ["from", "to"].map(|flag| arguments.get_one::<u64>(flag).copied());
    if let Some((from, to)) = from.zip(to).filter(|(from, to)| from > to) {
        return Err(Failure::usage(format!("--from ({from}) is above --to ({to})")));
    }
    if let Some(flag) = ["repair", "against-node"].into_iter().find(|flag| arguments.get_flag(flag))
        && !settings.has_endpoints()
    {
        return Err(needs_node(flag));
    }
    let request = Request {
        settings,
        blocks: from.unwrap_or(0)..to.map_or(OPEN_END, |to| to.saturating_add(1).min(OPEN_END)),
        is_against_node: arguments.get_flag("against-node"),
        repairs: arguments.get_flag("repair"),
    };
    let stop = Stop::on_signals()?;
    let database = target::open_existing(settings).await?;
    let mut session = None;
    let ended = stop.unless_requested(request.carry_out(&database, &mut session)).await;
    if let Some(session) = &session {
        session.close().await;
    }
    let kept = if session.is_some() { "; what was repaired stays repaired" } else { "" };
    let summary = ended.ok_or_else(|| Failure::new(format!("interrupted before the end{kept}")))??;
    if arguments.get_flag("json") {
        say_json(&summary.json());
    } else {
        say(summary.report());
    }
    Ok(if summary.is_sound() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn needs_node(flag: &str) -> Failure {
    let other = if flag == "repair" { ", or ERA_SOURCE for blocks that are archived" } else { "" };
    Failure::usage(format!("--{flag} needs a node; set RPC_URL{other}"))
}

struct Request<'a> {
    settings: &'a Settings,
    blocks: Blocks,
    is_against_node: bool,
    repairs: bool,
}

impl Request<'_> {
    /// Leaves a repair's session in `session`, to be closed however this ends.
    async fn carry_out(&self, database: &Database, session: &mut Option<Session>) -> Result<Summary> {
        let (Self { settings, blocks, .. }, began) = (self, Instant::now());
        let schema = target::one_schema(settings, database, &database.connect_reader().await?).await?;
        let claim = match self.repairs {
            true => Some(Claim::take(database, &Arc::new(WriterLock::new(schema.clone()))).await?),
            false => None,
        };
        let overview = self.overview(database, &schema).await?;
        let profile = Profile::of(overview.held.chain.id).after(overview.held.chain.probe);
        let chain = settings.stored_chain(&profile);
        let selection = overview.held.chain.selection;
        let job = Job { schema: schema.clone(), selection, ..chain.bare_job(&profile)? };
        if !selection.has_blocks() && (self.is_against_node || self.repairs) {
            return Err(Failure::usage(format!(
                "schema {schema} has DATASETS=events, and so no blocks to repair or to hold against a node"
            )));
        }
        let mut auditor = Auditor {
            database: database.clone(),
            schema,
            profile,
            selection,
            least_level: chain.chosen_level()?,
            witness: None,
            connections: job.writers,
            buffer_bytes: job.buffer_bytes,
        };
        // Also for a repair, so that a wrong node is reported before a long audit rather than after it.
        if self.is_against_node || self.repairs {
            let source = self.connect(&auditor).await?;
            if self.is_against_node {
                let node = source.into_node().ok_or_else(|| needs_node("against-node"))?;
                auditor.witness = Some(Arc::new(Witness::new(node, overview.has_writer).await?));
            }
        }

        let outcome = auditor.run(&RangeSet::from_iter([blocks.clone()]), &overview).await?;
        let pending: RangeSet = Holes::of(&overview).pending.within(blocks).into_iter().collect();
        let is_damaged = outcome.findings.damaged_blocks() > 0;
        if *blocks != (0..OPEN_END)
            && selection.has_blocks()
            && outcome.rows[0] == 0
            && !is_damaged
            && pending.first().is_none()
        {
            let stored = overview.held.ledger.stored();
            let held = stored.first().zip(stored.last()).map_or(0..0, |(first, last)| first..last + 1);
            let schema = &auditor.schema;
            return Err(Failure::usage(format!(
                "--from and --to select nothing: schema {schema} holds {}",
                Span(&held)
            )));
        }
        let mut mended = None;
        if let Some(claim) = claim.filter(|_| is_damaged) {
            let state = overview.held.chain;
            let session = session.insert(claim.into_session(state.id, selection, state.start, 1).await?);
            let repair = Repair { job: &job, session, start: state.start.block, least_level: auditor.least_level };
            mended = Some(self.mend(&auditor, &repair, &outcome, overview).await?);
        }
        let Auditor { schema, profile, witness, .. } = auditor;
        let mut strays = strays(&database.connect_reader().await?, &schema).await?;
        strays.retain(|stray| stray.block < blocks.end);
        let (chain_id, is_against_node, time) = (profile.id, witness.is_some(), began.elapsed());
        Ok(Summary { schema, chain_id, selection, is_against_node, outcome, strays, pending, mended, time })
    }

    async fn overview(&self, database: &Database, schema: &SchemaName) -> Result<Overview> {
        let overview = Reader::connect(database, schema).await?.overview().await?;
        let overview = overview.ok_or_else(|| target::nothing_synced(self.settings, database))?;
        // In a repair the writer is this process.
        Ok(Overview { has_writer: overview.has_writer && !self.repairs, ..overview })
    }

    /// Of several chains, the one that a sync would put in this schema is tried first.
    async fn connect(&self, Auditor { schema, profile, .. }: &Auditor) -> Result<Source> {
        let mut chains = self.settings.chains()?;
        chains.sort_by_cached_key(|chain| !chain.bare_job(profile).is_ok_and(|job| job.schema == *schema));
        let mut found = Vec::new();
        for mut chain in chains {
            let (source, _) = sync::connect(&mut chain).await?;
            if source.profile().id == profile.id {
                return Ok(source);
            }
            found.push(format!("{} has {}", source.name(), source.profile().id));
        }
        let (id, found) = (profile.id, found.join(" and "));
        Err(Failure::usage(format!(
            "schema {schema} has chain id {id}, but {found}. Set RPC_URL to a node on that chain."
        )))
    }

    /// Repairs the listed findings and audits those blocks again, then looks for any that the list had no room for.
    async fn mend(
        &self,
        auditor: &Auditor,
        repair: &Repair<'_>,
        first: &Outcome,
        mut overview: Overview,
    ) -> Result<Mended> {
        let mut mended = Mended::default();
        let (mut damaged, mut unlisted_from) = (first.findings.listed_blocks(), first.findings.unlisted_from);
        loop {
            let repaired = repair.run(self.connect(auditor).await?, &damaged, &Holes::of(&overview).gaps).await?;
            mended.refetched += repaired.refetched;
            mended.removed += repaired.removed;
            overview = self.overview(&auditor.database, &auditor.schema).await?;
            mended.remaining.merge(auditor.run(&repaired.blocks, &overview).await?.findings);
            let Some(from) = unlisted_from else { return Ok(mended) };
            let rest = from..self.blocks.end;
            let findings = auditor.run(&RangeSet::from_iter([rest]), &overview).await?.findings;
            (damaged, unlisted_from) = (findings.listed_blocks(), findings.unlisted_from);
        }
    }
}
