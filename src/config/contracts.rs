//! `[[chains.NAME.contracts]]`: each becomes one table for each of its events.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use alloy_primitives::hex;

use super::{
    Result,
    entry::{Entry, suggest},
};
use crate::{
    dataset::{
        TABLES,
        derived::{DerivedTable, Emitters, Event, Factory, abi, names},
    },
    inspect::account::parse_address,
};

const KEYS: &[&str] = &["name", "address", "abi", "events", "start_block", "indexes", "factory"];

struct Contract<'a> {
    entry: Entry<'a>,
    name: String,
    /// All that it is known to have. Names are settled among these, so that choosing fewer renames no table.
    known: Vec<Event>,
    /// Their positions in `known`.
    chosen: BTreeSet<usize>,
}

/// Parents come before their children.
pub(super) fn tables(section: Entry<'_>, folder: &Path) -> Result<Vec<Arc<DerivedTable>>> {
    let mut contracts: Vec<Contract<'_>> = Vec::new();
    for entry in section.get("contracts").map(Entry::items).unwrap_or_default() {
        let contract = Contract::read(entry.allow(KEYS)?, folder)?;
        if contracts.iter().any(|other| other.name == contract.name) {
            return Err(entry.error(format_args!(
                "another contract is named {} too; rename one, or list both addresses in one",
                contract.name
            )));
        }
        contracts.push(contract);
    }
    // A factory's event needs its table, whether or not it was chosen.
    let sources = contracts.iter().map(|contract| contract.source(&contracts)).collect::<Result<Vec<_>>>()?;
    for source in sources.iter().flatten() {
        contracts[source.contract].chosen.insert(source.event);
    }

    let (mut tables, mut waiting): (Vec<Arc<DerivedTable>>, Vec<_>) =
        (Vec::new(), contracts.iter().zip(sources).collect());
    while let Some((first, _)) = waiting.first() {
        let factory = |source: &Source| {
            let name = contracts[source.contract].table_name(source.event);
            Some(Factory {
                parent: Arc::clone(tables.iter().find(|table| table.name == name)?),
                column: source.column.clone(),
            })
        };
        let Some(next) =
            waiting.iter().position(|(_, source)| source.as_ref().is_none_or(|source| factory(source).is_some()))
        else {
            return Err(first.entry.error(format_args!("the factories of {} lead round in a circle", first.name)));
        };
        let (contract, source) = waiting.remove(next);
        for table in contract.tables(source.as_ref().and_then(factory))? {
            if is_ours(&table.name) || tables.iter().any(|other| other.name == table.name) {
                return Err(contract
                    .entry
                    .error(format_args!("the table name {} is taken; rename the contract", table.name)));
            }
            tables.push(Arc::new(table));
        }
    }
    Ok(tables)
}

fn is_ours(name: &str) -> bool {
    let stem = name.split(|letter: char| letter.is_ascii_digit()).next().unwrap_or_default();
    name == DerivedTable::TOKEN_TRANSFERS
        || name.starts_with("blockhaul_")
        || TABLES.iter().any(|table| stem.strip_suffix('_') == Some(table.name))
}

/// Where a contract's children are announced, by positions.
struct Source {
    contract: usize,
    event: usize,
    column: String,
}

impl<'a> Contract<'a> {
    fn read(entry: Entry<'a>, folder: &Path) -> Result<Self> {
        let given = entry.require("name", r#""weth""#)?;
        let name = names::snake_case(given.text()?);
        if !name.starts_with(|first: char| first.is_ascii_lowercase()) || !given.text()?.is_ascii() {
            return Err(
                given.error("a contract's name begins its tables' names, so write it in ASCII, starting with a letter")
            );
        }
        let mut contract = Self { entry, name, known: Vec::new(), chosen: BTreeSet::new() };
        let mut refused = Vec::new();
        for file in entry.get("abi").map(Entry::items).unwrap_or_default() {
            let events = abi::events(&file.file(folder)?);
            for event in events.map_err(|reason| {
                file.error(format_args!("cannot use {}: {reason}", file.text().unwrap_or_default()))
            })? {
                match Event::new(&event) {
                    Ok(event) => drop(contract.learn(event)),
                    Err(reason) => refused.push((file, event, reason)),
                }
            }
        }
        let refusal = |at: Entry<'_>, (_, event, reason): &(_, alloy_json_abi::Event, String)| {
            at.error(format_args!("event {} cannot be decoded: {reason}. Leave it out of `events`.", event.name))
        };
        match entry.get("events") {
            Some(wanted) => {
                for item in wanted.items() {
                    let is_it = |(_, event, _): &&(_, alloy_json_abi::Event, _)| {
                        item.text().is_ok_and(|name| name == event.name)
                    };
                    refused.iter().find(is_it).map_or(Ok(()), |refused| Err(refusal(item, refused)))?;
                    let positions = contract.choose(item)?;
                    contract.chosen.extend(positions);
                }
            }
            None => {
                refused
                    .iter()
                    .find(|(_, event, _)| !event.anonymous)
                    .map_or(Ok(()), |refused| Err(refusal(refused.0, refused)))?;
                contract.chosen = (0..contract.known.len()).collect();
            }
        }
        if contract.chosen.is_empty() {
            return Err(entry.error(r#"this contract has no events; give it abi = "FILE", or signatures in `events`"#));
        }
        Ok(contract)
    }

    fn learn(&mut self, event: Event) -> usize {
        self.known.iter().position(|known| known.is_like(&event)).unwrap_or_else(|| {
            self.known.push(event);
            self.known.len() - 1
        })
    }

    /// A signature that the ABI lacks adds an event.
    fn choose(&mut self, item: Entry<'_>) -> Result<Vec<usize>> {
        match self.find(item)? {
            Ok(positions) => Ok(positions),
            Err(event) if event.looks_incomplete() => Err(item.error(format_args!(
                "write `indexed` after each indexed parameter of {}, or no log would match; if none is, name the parameters",
                event.name
            ))),
            Err(event) => Ok(vec![self.learn(event)]),
        }
    }

    /// The known events with a name or a signature; or else the event of that signature.
    fn find(&self, item: Entry<'_>) -> Result<std::result::Result<Vec<usize>, Event>> {
        let text = item.text()?;
        let those = |is_it: &dyn Fn(&Event) -> bool| -> Vec<usize> {
            (0..self.known.len()).filter(|&at| is_it(&self.known[at])).collect()
        };
        if text.contains('(') {
            let given =
                abi::signature(text).and_then(|event| Event::new(&event)).map_err(|reason| item.error(reason))?;
            // Without `indexed`, it is a selector for what the ABI says.
            let found = those(&|known| known.is_like(&given) || given.topic_count == 1 && known.topic == given.topic);
            return Ok(if found.is_empty() { Err(given) } else { Ok(found) });
        }
        let exact = Some(those(&|known| known.name == text)).filter(|found| !found.is_empty());
        match exact.unwrap_or_else(|| those(&|known| known.name.eq_ignore_ascii_case(text))) {
            found if !found.is_empty() => Ok(Ok(found)),
            _ if self.entry.get("abi").is_none() && self.known.is_empty() => Err(item.error(format_args!(
                r#"{text:.80?} needs an ABI, or its whole signature: "{text:.80}(address indexed dst, uint256 wad)""#
            ))),
            _ => {
                let names = Vec::from_iter(self.known.iter().map(|known| &known.name).collect::<BTreeSet<_>>());
                Err(item.error(format_args!("{} has no event {text:.80?}; {}", self.name, suggest(text, &names))))
            }
        }
    }

    fn source(&self, contracts: &[Self]) -> Result<Option<Source>> {
        let Some(factory) = self.entry.get("factory") else { return Ok(None) };
        if let Some(address) = self.entry.get("address") {
            return Err(address.error("a contract has either `address` or `factory`; remove one"));
        }
        factory.allow(&["contract", "event", "parameter"])?;
        let name = factory.require("contract", r#""pool_factory""#)?.text()?;
        let contract = contracts.iter().position(|other| other.name == names::snake_case(name)).ok_or_else(|| {
            let known: Vec<_> = contracts.iter().map(|other| &other.name).collect();
            factory.error(format_args!("no contract is named {name:.80?}; {}", suggest(name, &known)))
        })?;
        let parent = &contracts[contract];
        let event = match parent.find(factory.require("event", r#""PoolCreated""#)?)?.as_deref() {
            Ok(&[event]) => event,
            Ok(_) => {
                return Err(factory
                    .error(format_args!("{} has several events of that name; give the whole signature", parent.name)));
            }
            Err(_) => {
                return Err(factory.error(format_args!("{} has no such event; add it to its `events`", parent.name)));
            }
        };
        let parameter = factory.require("parameter", r#""pool""#)?.text()?;
        match parent.known[event].column(parameter) {
            Some((column, Some("address"))) => Ok(Some(Source { contract, event, column: column.into() })),
            _ => {
                let event = &parent.known[event];
                let known = suggest(parameter, &event.address_columns());
                Err(factory
                    .error(format_args!("{} has no parameter {parameter:.80?} of type address; {known}", event.name)))
            }
        }
    }

    /// Events that would share a name are told apart by their topics, and then by how many they have.
    fn table_name(&self, position: usize) -> String {
        let (event, word) = (&self.known[position], |event: &Event| names::snake_case(&event.name));
        let mut name = format!("{}_{}", self.name, word(event));
        if self.known.iter().filter(|other| word(other) == word(event)).count() > 1 {
            name += &format!("_{}", hex::encode(&event.topic[..4]));
        }
        if self.known.iter().filter(|other| other.topic == event.topic).count() > 1 {
            name += &format!("_{}", event.topic_count);
        }
        names::fit(&name)
    }

    fn tables(&self, factory: Option<Factory>) -> Result<Vec<DerivedTable>> {
        let own_start = self.entry.get("start_block").map(Entry::number).transpose()?.unwrap_or_default();
        let start = factory.as_ref().map_or(own_start, |factory| own_start.max(factory.parent.start_block));
        let emitters = match (factory, self.entry.get("address")) {
            (Some(factory), _) => Emitters::Children(factory),
            (None, None) => Emitters::Any,
            (None, Some(list)) if list.items().is_empty() => {
                return Err(list.error("the list of addresses is empty; leave `address` out for any"));
            }
            (None, Some(list)) => {
                let address = |item: Entry<'_>| parse_address(item.text()?).map_err(|reason| item.error(reason));
                Emitters::Listed(list.items().into_iter().map(address).collect::<Result<_>>()?)
            }
        };
        let mut indexed = vec![Vec::new(); self.known.len()];
        for item in self.entry.get("indexes").map(Entry::items).unwrap_or_default() {
            self.indexed_columns(item)?.into_iter().for_each(|(position, column)| indexed[position].push(column));
        }
        let table = |&position: &usize| {
            let (event, indexed) = (self.known[position].clone(), std::mem::take(&mut indexed[position]));
            DerivedTable::of_event(self.table_name(position), event, emitters.clone(), start, indexed)
        };
        Ok(self.chosen.iter().map(table).collect())
    }

    /// `dst` stands for that parameter of every event that has it, and `Deposit.dst` for one's.
    fn indexed_columns(&self, item: Entry<'_>) -> Result<Vec<(usize, String)>> {
        let (only, name) =
            item.text()?.rsplit_once('.').map_or((None, item.text()?), |(event, name)| (Some(event), name));
        let events =
            self.chosen.iter().filter(|&&at| only.is_none_or(|only| self.known[at].name.eq_ignore_ascii_case(only)));
        let found: Vec<_> = events.filter_map(|&at| Some((at, self.known[at].column(name)?.0.to_owned()))).collect();
        if found.is_empty() {
            let columns = self.chosen.iter().flat_map(|&at| self.known[at].columns()).map(|column| column.name);
            let known = suggest(name, &Vec::from_iter(columns.collect::<BTreeSet<_>>()));
            return Err(item.error(format_args!("no chosen event has {:.80?} to index; {known}", item.text()?)));
        }
        Ok(found)
    }
}
