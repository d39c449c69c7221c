//! Which files there are, from their names and their checksums.

use std::collections::{BTreeMap, HashMap};

use alloy_primitives::B256;

use super::{ArchiveError, BLOCKS_PER_FILE, Flaw, store::Store};

const CHECKSUM_FILES: [&str; 2] = ["checksums.txt", "checksums_sha256.txt"];

/// The better first: ere goes on where era1 stops, in the middle of the merge's era.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Format {
    Ere,
    Era1,
}

/// A file by the name of `<network>-<era>-<hash>[-<profile>...].<format>`.
#[derive(Clone, Debug)]
pub(super) struct Listed {
    pub(super) name: String,
    pub(super) network: String,
    pub(super) era: u64,
    pub(super) format: Format,
    pub(super) checksum: Option<B256>,
    lacks_receipts: bool,
}

impl Listed {
    fn parse(name: &str) -> Option<Self> {
        let (stem, format) = match name.rsplit_once('.')? {
            (stem, "era1") => (stem, Format::Era1),
            (stem, "ere" | "erae") => (stem, Format::Ere),
            _ => return None,
        };
        let words: Vec<_> = stem.split('-').collect();
        let is_hash = |word: &&str| word.len() == 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        let (before, after) = words.split_at(words.iter().rposition(is_hash)?);
        let (era, network) = before.split_last().filter(|(_, network)| !network.is_empty())?;
        Some(Self {
            name: name.into(),
            network: network.join("_"),
            era: era.parse::<u32>().ok()?.into(),
            format,
            checksum: None,
            lacks_receipts: after.contains(&"noreceipts"),
        })
    }

    pub(super) fn first_block(&self) -> u64 {
        self.era * BLOCKS_PER_FILE
    }
}

/// At least one file, in the order of their names.
pub(super) async fn read(store: &Store) -> Result<Vec<Listed>, ArchiveError> {
    let mut text = store.listing().await.map_err(|flaw| store.blame("", flaw))?;
    let mut checksums = String::new();
    for name in CHECKSUM_FILES {
        if let Some(found) = store.text(name).await.map_err(|flaw| store.blame(name, flaw))? {
            checksums = found;
            break;
        }
    }
    // A folder may hold a few files beside the checksums of all. A mirror may have nothing else to list them.
    if matches!(store, Store::Mirror(_)) {
        text = format!("{text}\n{checksums}");
    }
    let mut files = files_in(&text);
    if files.is_empty() {
        let denial = if let Store::Mirror(mirror) = store { mirror.denial() } else { None };
        return Err(store.blame("", denial.unwrap_or(Flaw::Empty)));
    }
    assign(&mut files, &checksums);
    let unsummed = files.iter().filter(|file| file.checksum.is_none()).count();
    if unsummed > 0 && (matches!(store, Store::Mirror(_)) || !checksums.is_empty()) {
        tracing::warn!("{store} has no checksums for {unsummed} file(s); their blocks are verified all the same");
    }
    Ok(files)
}

/// Reads HTML, XML, JSON and plain text alike.
fn files_in(text: &str) -> Vec<Listed> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c));
    let by_name: BTreeMap<_, _> = words.filter_map(|word| Some((word, Listed::parse(word)?))).collect();
    by_name.into_values().collect()
}

/// A line is a hash and a name, as `sha256sum` writes it, or a hash alone.
fn assign(files: &mut [Listed], checksums: &str) {
    let (mut named, mut bare) = (HashMap::new(), Vec::new());
    for line in checksums.lines() {
        let mut words = line.split_whitespace();
        match (words.next().and_then(|word| word.parse::<B256>().ok()), words.next()) {
            (Some(hash), Some(path)) => named.extend(path.rsplit(['/', '*']).next().map(|name| (name, hash))),
            (Some(hash), None) => bare.push(hash),
            (None, _) => {}
        }
    }
    // Bare hashes are one for each file, or else one for each era from the first. With two formats, whose is unknown.
    let is_for_each = bare.len() == files.len();
    if files.iter().any(|file| file.format != files[0].format) {
        bare.clear();
    }
    for (position, file) in files.iter_mut().enumerate() {
        let line = if is_for_each { position } else { file.era as usize };
        file.checksum = named.get(file.name.as_str()).or(bare.get(line)).copied();
    }
}

/// The best file of each era. The error names a file that is missing or of no use.
pub(super) fn sequence(mut files: Vec<Listed>) -> Result<Vec<Listed>, (String, Flaw)> {
    files.sort_by_key(|file| (file.era, file.lacks_receipts, file.format));
    files.dedup_by_key(|file| file.era);
    if let Some(file) = files.iter().find(|file| file.lacks_receipts) {
        return Err((file.name.clone(), Flaw::NoReceipts));
    }
    if let Some([before, after]) = files.array_windows().find(|[before, after]| after.era != before.era + 1) {
        let name = format!("{}-{:05}-*", before.network, before.era + 1);
        return Err((name, Flaw::Missing(before.name.clone(), after.name.clone())));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_gives_the_best_file_of_each_era_and_nothing_else() {
        let page = r#"<a href="/x/mainnet-00001-0000000a.era1">mainnet-00001-0000000a.era1</a>
            {"name":"mainnet-00002-0000000b.era1"} mainnet-00002-0000000c-noproofs.erae
            mainnet-00001-0000000d-noproofs-noreceipts.ere mainnet-00003-0000000e.era mainnet-00003-0000000e.ere.part"#;
        let names: Vec<_> = sequence(files_in(page)).unwrap().into_iter().map(|file| file.name).collect();
        assert_eq!(names, ["mainnet-00001-0000000a.era1", "mainnet-00002-0000000c-noproofs.erae"]);
    }

    #[test]
    fn checksums_are_found_by_name_by_position_or_by_era() {
        let [a, b] = [1, 2].map(B256::repeat_byte);
        for text in [format!("{b:x} *./m-00001-0000000a.era1"), format!("{b}\n"), format!("{a}\n{b}\n{a}")] {
            let mut files = files_in("m-00001-0000000a.era1");
            assign(&mut files, &text);
            assert_eq!(files[0].checksum, Some(b), "{text}");
        }
    }
}
