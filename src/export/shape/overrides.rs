//! `EXPORT_TYPES`: other types than the default for some columns.

use super::{Column, DECIMAL_DIGITS, Kind, Wire};

const FORM: &str = "expected entries such as transactions.value=decimal, *.address=string or bytea=string";

#[derive(Clone, Debug, Default)]
pub struct Overrides(Vec<Override>);

#[derive(Clone, Debug)]
struct Override {
    scope: Scope,
    target: Target,
}

/// From the widest to the narrowest, which wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Bytea,
    Named { column: String },
    One { table: String, column: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Target {
    String,
    Binary,
    Int64,
    Decimal,
    Double,
}

impl Overrides {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut overrides: Vec<Override> = Vec::new();
        for entry in text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty()) {
            let (scope, target) = entry.split_once('=').ok_or(FORM)?;
            let scope = match scope.trim().split_once('.') {
                Some(("*", column)) => Scope::Named { column: column.into() },
                Some((table, column)) => Scope::One { table: table.into(), column: column.into() },
                None if scope.trim().eq_ignore_ascii_case("bytea") => Scope::Bytea,
                None => return Err(FORM.into()),
            };
            let target = match target.trim().to_lowercase().as_str() {
                "string" => Target::String,
                "binary" => Target::Binary,
                "int64" => Target::Int64,
                "decimal" => Target::Decimal,
                "double" => Target::Double,
                _ => return Err("expected one of the types string, binary, int64, decimal and double".into()),
            };
            if overrides.iter().any(|other| other.scope == scope && other.target != target) {
                return Err("it gives one column two types".into());
            }
            overrides.push(Override { scope, target });
        }
        overrides.sort_by(|left, right| right.scope.cmp(&left.scope));
        Ok(Self(overrides))
    }

    /// The columns that are named, each with its table unless that is any.
    pub(in crate::export) fn columns(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        self.0.iter().filter_map(|Override { scope, .. }| match scope {
            Scope::Bytea => None,
            Scope::Named { column } => Some((None, column.as_str())),
            Scope::One { table, column } => Some((Some(table.as_str()), column.as_str())),
        })
    }

    pub(in crate::export) fn apply(&self, table_name: &str, to: &mut Column) -> Result<(), String> {
        let applies = |candidate: &&Override| match &candidate.scope {
            Scope::Bytea => to.wire == Wire::Bytea,
            Scope::Named { column } => *column == to.name,
            Scope::One { table, column } => table == table_name && *column == to.name,
        };
        let Some(chosen) = self.0.iter().find(applies) else { return Ok(()) };
        to.kind = match (to.wire, chosen.target) {
            (Wire::Bytea, Target::Binary) => Kind::Binary,
            (Wire::Bytea | Wire::Text | Wire::Integer | Wire::Numeric { .. }, Target::String) => Kind::String,
            (Wire::Integer | Wire::Numeric { .. }, Target::Int64) => Kind::Int64,
            (Wire::Integer | Wire::Numeric { .. } | Wire::Float8, Target::Double) => Kind::Double,
            (Wire::Integer, Target::Decimal) => Kind::Decimal { precision: DECIMAL_DIGITS, scale: 0 },
            (Wire::Numeric { scale }, Target::Decimal) => Kind::Decimal { precision: DECIMAL_DIGITS, scale },
            (_, target) => {
                let target = format!("{target:?}").to_lowercase();
                return Err(format!("{table_name}.{} holds {} values, which cannot become {target}", to.name, to.kind));
            }
        };
        Ok(())
    }
}
