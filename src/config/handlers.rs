//! `[[chains.NAME.handlers]]`: a pair of SQL files each.

use std::{collections::BTreeSet, path::Path};

use super::{
    Result,
    entry::{Entry, suggest},
};
use crate::handler::{Logic, Routine};

/// `derived` are the names of the chain's derived tables.
pub(super) fn routines(section: Entry<'_>, folder: &Path, derived: &[&str]) -> Result<Vec<Routine>> {
    let mut routines: Vec<Routine> = Vec::new();
    for entry in section.get("handlers").map(Entry::items).unwrap_or_default() {
        entry.allow(&["name", "apply", "unwind", "reads", "tables"])?;
        let name = entry.require("name", r#""balances""#)?.text()?;
        if name.is_empty() || name.contains(char::is_control) || routines.iter().any(|other| other.name == name) {
            return Err(entry.error("each handler needs a name of its own, on one line"));
        }
        let sql = |key, variables: &[&str]| {
            let file = entry.require(key, &format!(r#""sql/{name}.{key}.sql""#))?;
            let sql = file.file(folder)?;
            match variables.iter().find(|variable| !sql.contains(**variable)) {
                Some(variable) => Err(file
                    .error(format_args!("{} never uses {variable}, so it would not keep to its blocks", file.text()?))),
                None => Ok(sql),
            }
        };
        let (apply, unwind) = (sql("apply", &[":first_block", ":last_block"])?, sql("unwind", &[":first_block"])?);

        let known = |item: Entry<'_>| match item.text()? {
            table if derived.contains(&table) => Ok(table.to_owned()),
            table => Err(item.error(format_args!("{table:.80?} is no event table; {}", suggest(table, derived)))),
        };
        let listed = entry
            .get("reads")
            .map(|list| list.items().into_iter().map(known).collect::<Result<Vec<_>>>())
            .transpose()?;
        let all = || derived.iter().map(|&table| table.to_owned());
        let named = |list: Entry<'_>| list.items().into_iter().map(|item| item.text().map(str::to_owned)).collect();
        let mentioned = words(&apply);
        routines.push(Routine {
            name: name.into(),
            reads: listed.clone().unwrap_or_else(|| all().filter(|table| mentioned.contains(table)).collect()),
            // A view or a function may read what the file does not name.
            waits_for: listed.unwrap_or_else(|| all().collect()),
            tables: entry.get("tables").map_or_else(|| Ok(words(&unwind).into_iter().collect()), named)?,
            mentions: mentioned.into_iter().collect(),
            logic: Logic::Sql { apply, unwind },
        });
    }
    Ok(routines)
}

/// Among which are the names of the tables that it uses. Comments may name any.
fn words(sql: &str) -> BTreeSet<String> {
    let code = sql.lines().map(|line| line.split("--").next().unwrap_or_default());
    let words = code.flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}
