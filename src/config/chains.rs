//! Which chains to sync, and each one's job.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    ConfigError, Layer, Origin, Result, Settings,
    catalog::{self, Setting},
    contracts,
    entry::{Document, suggest},
    handlers,
    values::{self, Datasets, Heights},
};
use crate::{
    chain::{Level, Profile},
    dataset::derived::DerivedTable,
    handler::Routine,
    runtime::cpu,
    source::{
        era::Location,
        rpc::{Ceilings, NodeUrl},
    },
    store::{IndexDdl, SchemaName},
    sync::{FastSync, Job},
};

const HEIGHTS: [&Setting; 3] = [catalog::START_BLOCK, catalog::END_BLOCK, catalog::FAST_SYNC_END_HEIGHT];

/// One chain's view of the settings.
#[derive(Clone)]
pub struct ChainSettings<'a> {
    settings: &'a Settings,
    /// Behind a plain `RPC_URL` it is not known until the node has answered.
    name: Option<String>,
    /// The endpoints came as `<CHAIN>_RPC_URL`.
    is_named_by_user: bool,
    chains: usize,
}

impl Settings {
    /// Checks every value that can be checked without a node.
    pub fn chains(&self) -> Result<Vec<ChainSettings<'_>>> {
        let named = self.chains_with_endpoints();
        let has_plain_archive = named.is_empty() && self.origin(catalog::ERA_SOURCE).is_some();
        let chains: Vec<_> = if self.find(&[catalog::RPC_URL.name]).is_some() || has_plain_archive {
            let unused = self.chains_with(catalog::RPC_URL);
            if !unused.is_empty() {
                tracing::info!(
                    "RPC_URL is set, so the endpoints for {} are not used",
                    Vec::from_iter(unused).join(", ")
                );
            }
            vec![ChainSettings { settings: self, name: None, is_named_by_user: false, chains: 1 }]
        } else {
            self.check_names(&named)?;
            for setting @ Setting { name, .. } in [catalog::WS_RPC_URL, catalog::ERA_SOURCE] {
                if named.len() > 1 && self.origin(setting).is_some() {
                    tracing::warn!("{name} is not read: with several chains, each has its own <CHAIN>_{name}");
                }
            }
            let chain = |name: &String| ChainSettings {
                settings: self,
                name: Some(name.clone()),
                is_named_by_user: true,
                chains: named.len(),
            };
            named.iter().map(chain).collect()
        };
        if chains.is_empty() {
            let example = "blockhaul sync --rpc-url http://localhost:8545";
            return Err(ConfigError(format!(
                "RPC_URL is not set. Name your node, as in `{example}`, or try `blockhaul demo`."
            )));
        }
        for chain in &chains {
            chain.endpoints()?;
            chain.archive()?;
            chain.expected_id()?;
            chain.bare_job(&Profile::of(0))?;
        }
        // Under a plain RPC_URL, any section may turn out to be the node's.
        let mut handlers = Vec::new();
        for name in self.sections().chain(&named).collect::<BTreeSet<_>>() {
            handlers.extend(ChainSettings { name: Some(name.clone()), ..chains[0].clone() }.derivations()?.1);
        }
        let known: Vec<_> = handlers.iter().chain(&self.handlers).map(|routine| routine.name.as_str()).collect();
        if let Some(name) = self.replayed.iter().find(|name| !known.contains(&name.as_str())) {
            return Err(ConfigError(format!("--replay: no handler is named {name:.80?}; {}", suggest(name, &known))));
        }
        Ok(chains)
    }

    /// For a chain that is stored already, and so needs no node.
    pub fn stored_chain(&self, profile: &Profile) -> ChainSettings<'_> {
        ChainSettings { settings: self, name: Some(profile.name.to_string()), is_named_by_user: false, chains: 1 }
    }

    pub fn has_endpoints(&self) -> bool {
        self.find(&[catalog::RPC_URL.name]).is_some()
            || self.origin(catalog::ERA_SOURCE).is_some()
            || !self.chains_with_endpoints().is_empty()
    }

    pub fn has_several_chains(&self) -> bool {
        self.find(&[catalog::RPC_URL.name]).is_none() && self.chains_with_endpoints().len() > 1
    }

    /// The same database and resources, for one chain of which only `settings` are said.
    pub fn for_other_chain(&self, name: &str, settings: &[(&Setting, String)]) -> Self {
        let is_shared = |variable: &String| {
            let is_per_chain = catalog::PER_CHAIN.iter().any(|setting| variable.ends_with(setting.name));
            !is_per_chain && variable != catalog::DATABASE_SCHEMA.name
        };
        let shared = |layer: &Layer| {
            Layer::new(layer.origin, layer.values.clone().into_iter().filter(|(variable, _)| is_shared(variable)))
        };
        let own = settings.iter().map(|(setting, text)| match catalog::PER_CHAIN.contains(setting) {
            true => (format!("{}_{}", name.to_uppercase(), setting.name), text.clone()),
            false => (setting.name.into(), text.clone()),
        });
        let layers = [Layer::new(Origin::Flag, own)].into_iter().chain(self.layers.iter().map(shared)).collect();
        Self { layers, folder: self.folder.clone(), handlers: Vec::new(), replayed: Vec::new() }
    }

    /// An archive counts as one.
    fn chains_with_endpoints(&self) -> Vec<String> {
        self.chains_with(catalog::RPC_URL).union(&self.chains_with(catalog::ERA_SOURCE)).cloned().collect()
    }

    fn chains_with(&self, setting: &Setting) -> BTreeSet<String> {
        let variables = self.layers.iter().flat_map(|layer| layer.values.keys());
        let set = variables
            .filter(|variable| !format!("_{variable}").ends_with("_WS_RPC_URL") && self.find(&[variable]).is_some());
        set.filter_map(|variable| values::chain_name(variable.strip_suffix(setting.name)?.strip_suffix('_')?).ok())
            .collect()
    }

    fn sections(&self) -> impl Iterator<Item = &String> {
        self.layers.iter().flat_map(|layer| &layer.sections)
    }

    /// The environment is full of other programs' variables, so there only a known chain's prefix counts.
    fn warn_of_unread_prefixes(&self, chains: &[String]) {
        for layer in &self.layers {
            for variable in
                layer.values.keys().filter(|variable| catalog::ALL.iter().all(|setting| setting.name != *variable))
            {
                let split = |setting: &&'static Setting| {
                    Some((variable.strip_suffix(setting.name)?.strip_suffix('_')?.to_lowercase(), *setting))
                };
                let Some((prefix, setting)) =
                    catalog::ALL.iter().filter_map(split).min_by_key(|(prefix, _)| prefix.len())
                else {
                    continue;
                };
                match (chains.contains(&prefix), catalog::PER_CHAIN.contains(&setting)) {
                    (true, false) => tracing::warn!("{variable} is not read: {} holds for all chains", setting.name),
                    (false, true) if layer.origin != Origin::Environment => {
                        tracing::warn!("{variable} is not read: no node is set for a chain named {prefix}");
                    }
                    _ => {}
                }
            }
        }
    }

    /// Settings for a chain that is not being synced are more likely a slip than a wish.
    fn check_names(&self, running: &[String]) -> Result<()> {
        let known = [running, &self.chains_with_endpoints()].concat();
        if let Some(name) = self.sections().find(|name| !known.contains(name)) {
            let advice = match running {
                [actual] if self.origin(catalog::RPC_URL).is_some() => {
                    format!("RPC_URL leads to {actual}, so name the section that, or give it that chain's chain_id")
                }
                _ => format!("set {}_RPC_URL", name.to_uppercase()),
            };
            return Err(ConfigError(format!(
                "blockhaul.toml has [chains.{name}], but no node is on that chain; {advice}"
            )));
        }
        if !running.is_empty() {
            self.warn_of_unread_prefixes(&known);
        }
        for setting in HEIGHTS {
            if let Some(Heights::Each(each)) = self.get(setting, values::heights)?
                && let Some((name, _)) = each.iter().find(|(name, _)| !known.contains(name) && !running.is_empty())
            {
                return Err(ConfigError(format!(
                    "{} names the chain {name}, but this sync is of {}",
                    setting.name,
                    running.join(", ")
                )));
            }
        }
        Ok(())
    }
}

impl ChainSettings<'_> {
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn endpoints(&self) -> Result<(Vec<NodeUrl>, Ceilings)> {
        let default = Ceilings::default();
        let count =
            |setting, most, default| Ok(self.get(setting, values::between(1, most))?.map_or(default, |n| n as usize));
        let ceilings = Ceilings {
            requests_in_flight: count(catalog::RPC_CONCURRENCY, 1024, default.requests_in_flight)?,
            calls_per_batch: count(catalog::RPC_BATCH_SIZE, 10_000, default.calls_per_batch)?,
            calls_per_second: self.get(catalog::RPC_RATE_LIMIT, values::rate)?,
        };
        Ok((self.get(catalog::RPC_URL, values::http_urls)?.unwrap_or_default(), ceilings))
    }

    pub fn archive(&self) -> Result<Option<Location>> {
        self.get(catalog::ERA_SOURCE, values::archive)
    }

    pub fn level(&self) -> Result<Level> {
        Ok(self.chosen_level()?.unwrap_or(Level::Roots))
    }

    pub fn chosen_level(&self) -> Result<Option<Level>> {
        self.get(catalog::VERIFY, values::level)
    }

    /// Settles the chain's name, now that the node has told its id.
    pub fn identify(&mut self, profile: &Profile) -> Result<()> {
        if let Some(name) = &self.name {
            return match self.expected_id()? {
                Some(expected) if expected != profile.id => Err(ConfigError(format!(
                    "the node in {}_RPC_URL has chain id {}, but {name} has {expected}",
                    name.to_uppercase(),
                    profile.id
                ))),
                _ => Ok(()),
            };
        }
        let mut name = profile.name.to_string();
        for section in self.settings.sections() {
            if (Self { name: Some(section.clone()), ..self.clone() }).expected_id()? == Some(profile.id) {
                name.clone_from(section);
            }
        }
        self.settings.check_names(std::slice::from_ref(&name))?;
        self.name = Some(name);
        Ok(())
    }

    pub fn expected_id(&self) -> Result<Option<u64>> {
        let Some(name) = &self.name else { return Ok(None) };
        let found = self.settings.find(&[&self.variable(catalog::CHAIN_ID)]);
        let given = found.map(|found| found.parse(values::number)).transpose()?;
        match (given, Profile::named(name)) {
            (Some(given), Some(known)) if given != known.id => {
                Err(ConfigError(format!("{name} has chain id {}, not {given}; give that chain another name", known.id)))
            }
            (given, known) => Ok(given.or(known.map(|known| known.id))),
        }
    }

    pub fn job(&self, profile: &Profile) -> Result<Job> {
        let (job, (mut derived, handlers)) = (self.bare_job(profile)?, self.derivations()?);
        let name = self.name().unwrap_or_default();
        if let Some(Routine { name: handler, reads, .. }) = self
            .settings
            .handlers
            .iter()
            .find(|own| self.chains == 1 && handlers.iter().all(|routine| routine.name != own.name))
        {
            return Err(ConfigError(format!(
                "handler {handler} reads {}, and {name} lacks that; add the contract to blockhaul.toml",
                reads.join(" and ")
            )));
        }
        // Only now, since handlers read events, and calls are none.
        derived.extend(self.datasets()?.has_traces.then(|| Arc::new(DerivedTable::traces())));
        if job.selection.has_blocks() {
            return Ok(Job { derived, handlers, ..job });
        }
        if derived.is_empty() {
            let lack = format!("blockhaul.toml has no [[chains.{name}.contracts]]");
            return Err(ConfigError(format!("DATASETS=events stores only contracts' events, and {lack}")));
        }
        // The chain's own tables stay empty, so they need one partition and no indexes.
        Ok(Job { derived, handlers, partition_blocks: Some(1 << 60), index_ddl: IndexDdl::NONE, ..job })
    }

    fn datasets(&self) -> Result<Datasets> {
        Ok(self.get(catalog::DATASETS, values::datasets)?.unwrap_or_default())
    }

    /// The derived tables, and the handlers: those in SQL, and those in Rust whose tables the chain has.
    fn derivations(&self) -> Result<(Vec<Arc<DerivedTable>>, Vec<Routine>)> {
        let Settings { layers, folder, handlers: compiled, .. } = self.settings;
        let document = Document::parse(layers.last().map_or("", |toml| &toml.text));
        let section = self.name().and_then(|name| document.section(name));
        let mut derived = section.map(|section| contracts::tables(section, folder)).transpose()?.unwrap_or_default();
        derived.extend(self.datasets()?.has_token_transfers.then(|| Arc::new(DerivedTable::token_transfers())));

        let names: Vec<_> = derived.iter().map(|table| table.name.as_str()).collect();
        let mut routines =
            section.map(|section| handlers::routines(section, folder, &names)).transpose()?.unwrap_or_default();
        for routine in
            compiled.iter().filter(|routine| routine.reads.iter().all(|table| names.contains(&table.as_str())))
        {
            if routines.iter().any(|other| other.name == routine.name) {
                return Err(ConfigError(format!("two handlers are named {}; rename one", routine.name)));
            }
            routines.push(routine.clone());
        }
        Ok((derived, routines))
    }

    /// Without contracts and handlers.
    pub fn bare_job(&self, profile: &Profile) -> Result<Job> {
        let is = |setting, default| Ok(self.get(setting, values::boolean)?.unwrap_or(default));
        let fast_sync = FastSync {
            end_height: self.height(catalog::FAST_SYNC_END_HEIGHT)?,
            is_only: is(catalog::FAST_SYNC_ONLY, false)?,
            is_unlogged: is(catalog::FAST_SYNC_UNLOGGED, false)?,
        };
        let is_fast = is(catalog::ENABLE_FAST_SYNC, true)?;
        let (start_block, end_block) = (self.height(catalog::START_BLOCK)?, self.height(catalog::END_BLOCK)?);
        if let Some(contradiction) = contradiction(is_fast, fast_sync, start_block, end_block) {
            return Err(ConfigError(contradiction));
        }
        self.level()?;
        let buffer_mb = self.settings.get(catalog::BLOCK_BUFFER_MB, values::between(1, 1 << 20))?.unwrap_or(512);
        let writers = self.settings.get(catalog::DATABASE_WRITERS, values::between(1, 64))?;
        Ok(Job {
            schema: self.schema(self.chains == 1)?,
            former_schema: self.settings.schema()?.and_then(|_| self.schema(self.chains != 1).ok()),
            subscription: self.get(catalog::WS_RPC_URL, values::socket_url)?,
            start_block,
            end_block,
            fast_sync: is_fast.then_some(fast_sync),
            // An even share each, so that a stalled chain cannot starve the others.
            buffer_bytes: buffer_mb as usize * 1_000_000 / self.chains,
            partition_blocks: self.get(catalog::PARTITION_BLOCKS, values::between(1, 1 << 40))?,
            index_ddl: self
                .get(catalog::INDEX_DDL_DIR, |text| IndexDdl::read_dir(&values::path(text)?))?
                .unwrap_or_default(),
            writers: writers.map_or(cpu::cores().clamp(2, 8), |writers| writers as usize),
            handles_reorgs: is(catalog::AUTO_HANDLE_REORGS, true)?,
            max_reorg_depth: self.get(catalog::MAX_REORG_DEPTH, values::number)?.unwrap_or(profile.reorg_depth),
            selection: self.datasets()?.selection,
            derived: Vec::new(),
            handlers: Vec::new(),
            replayed: self.settings.replayed.clone(),
            backfill_step: self.get(catalog::BACKFILL_STEP_BLOCKS, values::between(1, 1 << 40))?,
        })
    }

    fn schema(&self, is_alone: bool) -> Result<SchemaName> {
        let name = self.name().unwrap_or("chain");
        let full_name = match self.settings.schema()? {
            Some(schema) if is_alone => return Ok(schema),
            Some(prefix) => format!("{}_{name}", prefix.as_str().trim_end_matches('_')),
            None => name.into(),
        };
        SchemaName::parse(&full_name).map_err(|reason| ConfigError(format!("the schema for {name}: {reason}")))
    }

    fn height(&self, setting: &Setting) -> Result<Option<u64>> {
        Ok(self.get(setting, values::heights)?.and_then(|heights| match heights {
            Heights::Every(height) => Some(height),
            Heights::Each(each) => {
                each.into_iter().find(|(name, _)| Some(name) == self.name.as_ref()).map(|(_, height)| height)
            }
        }))
    }

    fn variable(&self, setting: &Setting) -> String {
        format!("{}_{}", self.name().unwrap_or_default().to_uppercase(), setting.name)
    }

    fn get<T>(
        &self,
        setting: &Setting,
        parse: impl FnOnce(&str) -> std::result::Result<T, String>,
    ) -> Result<Option<T>> {
        let own = self.variable(setting);
        // An endpoint never carries over from one chain to another.
        let variables: &[&str] = match setting {
            catalog::RPC_URL if !self.is_named_by_user => &[setting.name],
            catalog::RPC_URL | catalog::WS_RPC_URL | catalog::ERA_SOURCE if self.chains > 1 => &[&own],
            _ => &[&own, setting.name],
        };
        self.settings.find(variables).map(|found| found.parse(parse)).transpose()
    }
}

fn contradiction(is_fast: bool, fast: FastSync, start: Option<u64>, end: Option<u64>) -> Option<String> {
    let above = |(low, low_name): (Option<u64>, &str), (high, high_name): (Option<u64>, &str)| {
        let (low, high) = low.zip(high).filter(|(low, high)| low > high)?;
        Some(format!("{low_name} ({low}) is above {high_name} ({high})"))
    };
    let (start, fast_end, end) =
        ((start, "START_BLOCK"), (fast.end_height, "FAST_SYNC_END_HEIGHT"), (end, "END_BLOCK"));
    let needs_fast_sync = [(fast.is_only, "FAST_SYNC_ONLY"), (fast.end_height.is_some(), fast_end.1)];
    if let Some((_, setting)) = needs_fast_sync.iter().find(|(is_set, _)| *is_set && !is_fast) {
        return Some(format!(
            "{setting} needs fast sync, which ENABLE_FAST_SYNC=false turns off; to stop at a block, set END_BLOCK"
        ));
    }
    let unreached = above(end, fast_end).filter(|_| fast.is_only).map(|it| format!("{it}, where FAST_SYNC_ONLY exits"));
    above(start, end).or_else(|| above(start, fast_end)).or_else(|| above(fast_end, end)).or(unreached)
}
