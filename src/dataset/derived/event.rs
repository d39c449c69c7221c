//! One event of an ABI: its columns, and its logs as rows.

use alloy_dyn_abi::{DynSolType, DynSolValue, Specifier};
use alloy_primitives::{B256, keccak256};

use super::{
    DerivedColumn, names,
    shape::{self, Scalar, Shape, WORD},
};
use crate::{
    chain::{Log, Place},
    dataset::copy::{BigInt, Field, Fixed, Integer, RowWriter, Timestamp},
};

const OURS: [(&str, &str); 5] = [
    ("block_number", BigInt::SQL_TYPE),
    ("block_timestamp", Timestamp::SQL_TYPE),
    ("log_index", Integer::SQL_TYPE),
    ("transaction_hash", Fixed::<32>::SQL_TYPE),
    ("contract_address", Fixed::<20>::SQL_TYPE),
];
const MOST_PARAMETERS: usize = 256;
const DEEPEST: usize = 16;
/// Far more than a block's gas pays for, and small enough for its `jsonb` to fit PostgreSQL's limit.
const LARGEST_DATA: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// As the ABI spells it.
    pub name: String,
    pub topic: B256,
    /// With the first.
    pub topic_count: usize,
    /// Its types, names and which are indexed.
    pub(super) declaration: String,
    parameters: Vec<Parameter>,
    /// The layout of its data, unless that is one word for each parameter.
    layout: Option<DynSolType>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Parameter {
    name: String,
    column: String,
    solidity: String,
    shape: Shape,
    is_indexed: bool,
}

impl Event {
    pub fn new(abi: &alloy_json_abi::Event) -> Result<Self, String> {
        let topic_count = 1 + abi.inputs.iter().filter(|input| input.indexed).count();
        if abi.anonymous {
            return Err("it is anonymous, so nothing tells its logs from others".into());
        }
        if topic_count > 4 || abi.inputs.len() > MOST_PARAMETERS {
            return Err(format!("an event has at most {MOST_PARAMETERS} parameters, of which 3 are indexed"));
        }
        let columns = names::columns(abi.inputs.iter().map(|input| input.name.as_str()), &OURS.map(|(name, _)| name));
        let (mut parameters, mut words) = (Vec::new(), Vec::new());
        for (input, column) in abi.inputs.iter().zip(columns) {
            let solidity: DynSolType = input.resolve().map_err(|_| format!("{:?} is no Solidity type", input.ty))?;
            if solidity.nesting_depth() > DEEPEST {
                return Err(format!("{column} is nested more than {DEEPEST} levels deep"));
            }
            let shape = match Shape::of(&solidity, &input.components)? {
                word @ Shape::Word(_) => word,
                // The log has only its hash.
                _ if input.indexed => Shape::Word(Scalar::Fixed(WORD)),
                other => other,
            };
            let (name, solidity) = (input.name.clone(), canonical(&solidity));
            words.push(format!("{solidity}{} {column}{}", if input.indexed { " indexed" } else { "" }, keys(&shape)));
            parameters.push(Parameter { name, column, solidity, shape, is_indexed: input.indexed });
        }
        let types: Vec<_> = parameters.iter().map(|parameter| parameter.solidity.as_str()).collect();
        let body = || parameters.iter().filter(|parameter| !parameter.is_indexed).map(|parameter| &parameter.shape);
        let is_flat = body().all(|shape| matches!(shape, Shape::Word(_)));
        Ok(Self {
            name: abi.name.clone(),
            topic: keccak256(format!("{}({})", abi.name, types.join(","))),
            topic_count,
            declaration: format!("{}({})", abi.name, words.join(", ")),
            layout: (!is_flat).then(|| DynSolType::Tuple(body().map(Shape::raw).collect())),
            parameters,
        })
    }

    /// Whether the same logs decode to the same values, whatever their names.
    pub fn is_like(&self, other: &Self) -> bool {
        let indexed = |event: &Self| event.parameters.iter().map(|parameter| parameter.is_indexed).collect::<Vec<_>>();
        self.topic == other.topic && indexed(self) == indexed(other)
    }

    pub fn columns(&self) -> Vec<DerivedColumn> {
        let ours = OURS.map(|(name, sql_type)| (name.to_owned(), sql_type.to_owned()));
        let theirs = self.parameters.iter().map(|parameter| (parameter.column.clone(), parameter.shape.sql_type()));
        ours.into_iter()
            .chain(theirs)
            .map(|(name, sql_type)| DerivedColumn { name, sql_type, nullable: false })
            .collect()
    }

    /// The column for a parameter's name or its own, and the parameter's Solidity type if it is one's.
    pub fn column(&self, name: &str) -> Option<(&str, Option<&str>)> {
        let parameters = || self.parameters.iter();
        let exact = parameters().find(|parameter| parameter.name == name || parameter.column == name);
        let found = exact
            .or_else(|| parameters().find(|parameter| names::snake_case(&parameter.name) == names::snake_case(name)));
        let ours = OURS.iter().find(|(ours, _)| *ours == name).map(|&(ours, _)| (ours, None));
        ours.or(found.map(|parameter| (parameter.column.as_str(), Some(parameter.solidity.as_str()))))
    }

    /// Written as a selector, which says nothing of `indexed`, though an address nearly always is.
    pub fn looks_incomplete(&self) -> bool {
        self.topic_count == 1
            && !self.address_columns().is_empty()
            && self.parameters.iter().all(|parameter| parameter.name.is_empty())
    }

    pub fn address_columns(&self) -> Vec<&str> {
        self.parameters
            .iter()
            .filter(|parameter| parameter.solidity == "address")
            .map(|parameter| parameter.column.as_str())
            .collect()
    }

    pub(super) fn is_unbounded(&self, column: &str) -> bool {
        self.parameters.iter().any(|parameter| parameter.column == column && !matches!(parameter.shape, Shape::Word(_)))
    }

    /// Adds the log's row, or says why it has none.
    pub(super) fn write_row(&self, out: &mut RowWriter, place: &Place, log: &Log) -> Result<(), String> {
        if log.topics.len() != self.topic_count {
            return Err(format!("it has {} topics, not {}", log.topics.len(), self.topic_count));
        }
        let values = self.layout.as_ref().map(|layout| decode(layout, &log.data)).transpose()?;
        let (mut topics, mut words, mut values) =
            (log.topics[1..].iter(), log.data.as_chunks::<WORD>().0.iter(), values.iter().flatten());
        out.try_row(OURS.len() + self.parameters.len(), |out| {
            put_place(place, log, out).ok_or("its place does not fit the columns")?;
            for Parameter { column, solidity, shape, is_indexed, .. } in &self.parameters {
                let put = match shape {
                    Shape::Word(scalar) if *is_indexed => topics.next().map(|topic| scalar.put(topic, out)),
                    Shape::Word(scalar) if self.layout.is_none() => {
                        words.next().map(|word| scalar.put(word.into(), out))
                    }
                    _ => values.next().map(|value| shape.put(value, out)),
                };
                put.ok_or("its data is too short")?.ok_or_else(|| format!("{column} is no {solidity}"))?;
            }
            Ok(())
        })
    }
}

fn put_place(place: &Place, log: &Log, out: &mut Vec<u8>) -> Option<()> {
    BigInt::put(place.block_number, out)?;
    Timestamp::put(place.timestamp, out)?;
    Integer::put(place.log_index, out)?;
    Fixed::<32>::put(&place.transaction_hash[..], out)?;
    Fixed::<20>::put(&log.address[..], out)
}

fn decode(layout: &DynSolType, data: &[u8]) -> Result<Vec<DynSolValue>, String> {
    // Twice its own size leaves room for an encoder that shares equal values.
    if data.len() > LARGEST_DATA || shape::spend(layout, data, &mut (2 * data.len() / WORD)).is_none() {
        return Err("its data has offsets or lengths beyond its size".into());
    }
    match layout.abi_decode_sequence(data) {
        Ok(DynSolValue::Tuple(values)) => Ok(values),
        _ => Err("its data is too short".into()),
    }
}

/// As it is hashed. alloy writes a tuple of one with a comma.
fn canonical(solidity: &DynSolType) -> String {
    solidity.sol_type_name().replace(",)", ")")
}

/// The names that its JSON has, which are part of what is stored.
fn keys(shape: &Shape) -> String {
    match shape {
        Shape::Array(element, _) => keys(element),
        Shape::Tuple(members) => {
            format!(
                "{{{}}}",
                members.iter().map(|(key, member)| key.clone() + &keys(member)).collect::<Vec<_>>().join(" ")
            )
        }
        _ => String::new(),
    }
}
