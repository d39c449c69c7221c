//! Sends each log to the tables that want it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use alloy_primitives::{Address, B256, b256};
use parking_lot::RwLock;

use super::{DerivedRows, DerivedTable, Emitters, Factory, Rule, token_transfers, undecoded};
use crate::{
    chain::{Log, LogFilter, Place, PlacedLog, transfer},
    dataset::{
        EncodeError,
        copy::{RowWriter, Unfit},
        parse::take_cell,
    },
};

/// geth's limit for one filter.
const ADDRESSES_PER_FILTER: usize = 1000;
/// Beyond this it is cheaper to ask for everyone's logs, and to select here.
const MOST_ADDRESSES: usize = 5 * ADDRESSES_PER_FILTER;

const APPROVAL: B256 = b256!("8c5be1e5ebec7d5bd14f71427d1e84f3dd0314c0f7b2291e5b200ac8c7c3b925");

/// The first block that announced each.
pub type Children = HashMap<Address, u64>;

#[derive(Default)]
pub struct Decoder {
    /// Parents come before their children.
    tables: Vec<Arc<DerivedTable>>,
    by_topic: HashMap<B256, Readers>,
    factories: Vec<Factory>,
    /// For each of the factories.
    children: RwLock<Vec<Children>>,
}

/// The positions of the tables that read one topic.
#[derive(Default)]
struct Readers {
    of_any: Vec<usize>,
    by_address: HashMap<Address, Vec<usize>>,
    /// Each with its factory's position.
    of_children: Vec<(usize, usize)>,
}

impl Decoder {
    pub fn new(tables: Vec<Arc<DerivedTable>>) -> Self {
        let mut decoder = Self::default();
        for (position, table) in tables.iter().enumerate() {
            let topics = match &table.rule {
                Rule::Event(event) => std::slice::from_ref(&event.topic),
                Rule::TokenTransfers => &transfer::SIGNATURES,
                Rule::Traces => &[],
            };
            for &topic in topics {
                let readers = decoder.by_topic.entry(topic).or_default();
                match &table.emitters {
                    Emitters::Any => readers.of_any.push(position),
                    Emitters::Listed(addresses) => {
                        addresses
                            .iter()
                            .for_each(|&address| readers.by_address.entry(address).or_default().push(position));
                    }
                    Emitters::Children(factory) => {
                        let is_same = |known: &Factory| {
                            known.parent.name == factory.parent.name && known.column == factory.column
                        };
                        let known = decoder.factories.iter().position(is_same);
                        readers.of_children.push((position, known.unwrap_or(decoder.factories.len())));
                        decoder.factories.extend(known.is_none().then(|| factory.clone()));
                    }
                }
            }
        }
        decoder.children = vec![Children::new(); decoder.factories.len()].into();
        Self { tables, ..decoder }
    }

    pub fn tables(&self) -> &[Arc<DerivedTable>] {
        &self.tables
    }

    pub fn factories(&self) -> &[Factory] {
        &self.factories
    }

    /// `children` are those that each of the factories has announced so far.
    pub fn knowing(self, children: Vec<Children>) -> Self {
        Self { children: children.into(), ..self }
    }

    /// Whether blocks can announce children of its own tables, and so must be decoded in order.
    pub fn needs_order(&self) -> bool {
        self.factories.iter().any(|factory| self.position_of(&factory.parent).is_some())
    }

    /// Select every log below block `end` that a table may want, and none twice.
    pub fn filters(&self, end: u64) -> Vec<LogFilter> {
        let (children, needs_order) = (self.children.read(), self.needs_order());
        let (mut own, mut shared_topics, mut shared_addresses) = (Vec::new(), Vec::new(), BTreeSet::new());
        let has_begun = |table: &usize| self.tables[*table].start_block < end;
        for (&topic, readers) in &self.by_topic {
            let families = || {
                readers.of_children.iter().filter(|(table, _)| has_begun(table)).map(|&(_, factory)| &children[factory])
            };
            if readers.of_any.iter().any(has_begun)
                || families().any(|family| needs_order || family.len() > MOST_ADDRESSES)
            {
                own.push((topic, BTreeSet::new()));
                continue;
            }
            let listed = readers
                .by_address
                .iter()
                .filter(|(_, tables)| tables.iter().any(has_begun))
                .map(|(address, _)| address);
            let emitters: BTreeSet<Address> = listed.chain(families().flat_map(HashMap::keys)).copied().collect();
            // Sharing a filter saves calls, but asks each contract for the others' events, and most emit these.
            if !emitters.is_empty() && (transfer::SIGNATURES.contains(&topic) || topic == APPROVAL) {
                own.push((topic, emitters));
            } else if !emitters.is_empty() {
                shared_topics.push(topic);
                shared_addresses.extend(emitters);
            }
        }
        let mut topics_by_addresses = BTreeMap::<Vec<Address>, BTreeSet<B256>>::new();
        let shared = shared_topics.into_iter().map(|topic| (topic, &shared_addresses));
        for (topic, addresses) in own.iter().map(|(topic, addresses)| (*topic, addresses)).chain(shared) {
            let named = addresses.iter().copied().take_while(|_| addresses.len() <= MOST_ADDRESSES);
            topics_by_addresses.entry(named.collect()).or_default().insert(topic);
        }
        let split = |(addresses, topics): (Vec<Address>, BTreeSet<B256>)| {
            let parts = addresses.chunks(ADDRESSES_PER_FILTER).chain(addresses.is_empty().then_some(&[][..]));
            parts
                .map(|part| LogFilter { addresses: part.into(), topics: topics.iter().copied().collect() })
                .collect::<Vec<_>>()
        };
        topics_by_addresses.into_iter().flat_map(split).collect()
    }

    /// Whether any table reads logs with this first topic.
    pub fn may_want(&self, log: &Log) -> bool {
        log.topics.first().is_some_and(|topic| self.by_topic.contains_key(topic))
    }

    /// Learns the children that these logs announce. Decoding comes after, since a child may log before that.
    pub fn discover(&self, logs: &[PlacedLog]) {
        let children = &mut *self.children.write();
        for (family, Factory { parent, column }) in self.factories.iter().enumerate() {
            let (Some(position), Rule::Event(event)) = (self.position_of(parent), &parent.rule) else { continue };
            let cell =
                parent.columns.iter().position(|other| other.name == *column).expect("the parent has the column");
            for (place, log) in logs {
                let mut row = RowWriter::default();
                let is_parents = self.readers(place, log, children).any(|reader| reader == position);
                if is_parents && event.write_row(&mut row, place, log).is_ok() {
                    let row = row.finish().bytes;
                    let mut cells = &row[2..];
                    let address = std::iter::from_fn(|| take_cell(&mut cells)).nth(cell).flatten();
                    let first =
                        children[family].entry(Address::from_slice(address.expect("the column holds addresses")));
                    first.and_modify(|first| *first = place.block_number.min(*first)).or_insert(place.block_number);
                }
            }
        }
    }

    pub fn decode<'a>(&self, logs: impl Iterator<Item = (Place, &'a Log)>) -> Result<Vec<DerivedRows>, EncodeError> {
        if self.tables.is_empty() {
            return Ok(Vec::new());
        }
        let children = self.children.read();
        let mut writers: Vec<[RowWriter; 2]> = self.tables.iter().map(|_| Default::default()).collect();
        for (place, log) in logs {
            for position in self.readers(&place, log, &children) {
                write(&self.tables[position], &mut writers[position], &place, log).map_err(|Unfit { column }| {
                    EncodeError { block: place.block_number, table: self.tables[position].name.clone(), column }
                })?;
            }
        }
        let finish = |(table, [rows, undecoded]): (&Arc<DerivedTable>, [RowWriter; 2])| DerivedRows {
            table: Arc::clone(table),
            rows: rows.finish(),
            undecoded: undecoded.finish(),
        };
        Ok(self.tables.iter().zip(writers).map(finish).collect())
    }

    fn readers<'a>(&'a self, place: &'a Place, log: &'a Log, children: &'a [Children]) -> impl Iterator<Item = usize> {
        let of_topic = move |readers: &'a Readers| {
            let is_child = move |family: usize| {
                children[family].get(&log.address).is_some_and(|&first| first <= place.block_number)
            };
            let of_children =
                readers.of_children.iter().filter(move |(_, family)| is_child(*family)).map(|(table, _)| table);
            readers.of_any.iter().chain(readers.by_address.get(&log.address).into_iter().flatten()).chain(of_children)
        };
        let readers = log.topics.first().and_then(|topic| self.by_topic.get(topic));
        readers
            .into_iter()
            .flat_map(of_topic)
            .copied()
            .filter(|&table| self.tables[table].start_block <= place.block_number)
    }

    fn position_of(&self, table: &DerivedTable) -> Option<usize> {
        self.tables.iter().position(|own| own.name == table.name)
    }
}

fn write(table: &DerivedTable, [rows, undecoded]: &mut [RowWriter; 2], place: &Place, log: &Log) -> Result<(), Unfit> {
    match &table.rule {
        Rule::TokenTransfers => token_transfers::write_rows(rows, place, log),
        Rule::Traces => Ok(()),
        // Among all contracts, that is another event of the same name. At a named one it is a wrong ABI.
        Rule::Event(event) if log.topics.len() != event.topic_count && matches!(table.emitters, Emitters::Any) => {
            Ok(())
        }
        Rule::Event(event) => event
            .write_row(rows, place, log)
            .or_else(|reason| undecoded::write(undecoded, &table.name, place, log, &reason)),
    }
}
