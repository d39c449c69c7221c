//! One table's files in the destination.

use futures::future::join_all;

use super::{
    ExportError, Format, Halt, Result, bigquery, destination::Destination, manifest::Manifest, part::Part,
    source::Table,
};
use crate::chain::RangeSet;

const DELETIONS_AT_ONCE: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct File {
    pub(super) part: Part,
    pub(super) bytes: u64,
}

pub(super) struct Folder<'a> {
    destination: &'a Destination,
    table: String,
    /// In block order. Other people's files are never listed or touched.
    pub(super) files: Vec<File>,
}

impl<'a> Folder<'a> {
    pub(super) async fn list(destination: &'a Destination, table: &str) -> Result<Self> {
        let found = destination.list(table).await?.into_iter();
        let mut files: Vec<_> =
            found.filter_map(|(name, bytes)| Some(File { part: Part::named(&name)?, bytes })).collect();
        files.sort_by_key(|file| (file.part.blocks.start, file.part.blocks.end));
        Ok(Self { destination, table: table.into(), files })
    }

    pub(super) fn url(&self) -> String {
        self.destination.url_of(&self.table)
    }

    pub(super) fn blocks(&self) -> RangeSet {
        self.files.iter().map(|file| file.part.blocks.clone()).collect()
    }

    /// In place of the files that it was merged from, if any.
    pub(super) fn add(&mut self, file: File) {
        let place = |block| self.files.partition_point(|other| other.part.blocks.start < block);
        let replaced = place(file.part.blocks.start)..place(file.part.blocks.end);
        self.files.splice(replaced, [file]);
    }

    /// Returns how many it has deleted, which is all unless it was halted. Leaves `files` as it is.
    pub(super) async fn delete(&self, parts: &[Part], halt: &Halt) -> Result<usize> {
        let mut deleted = 0;
        // No request is given up, since one that arrived late could hit the file's successor.
        for batch in parts.chunks(DELETIONS_AT_ONCE).take_while(|_| !halt.is_requested()) {
            let names: Vec<_> = batch.iter().map(|part| format!("{}/{}", self.table, part.name())).collect();
            join_all(names.iter().map(|name| self.destination.delete(name)))
                .await
                .into_iter()
                .collect::<Result<()>>()?;
            deleted += batch.len();
        }
        Ok(deleted)
    }

    /// Outside the table's folder, and under a name that readers pass over anyway.
    fn manifest_path(&self) -> String {
        format!("_blockhaul/{}.manifest", self.table)
    }

    pub(super) async fn manifest(&self) -> Result<Option<Manifest>> {
        let path = self.manifest_path();
        let unreadable = |error| {
            let url = self.destination.url_of(&path);
            ExportError::Unsuitable(format!(
                "{url} is damaged, or from a newer blockhaul ({error}). Upgrade, or delete it and run with --rewrite."
            ))
        };
        let text = self.destination.read(&path).await?;
        text.map(|text| serde_json::from_slice(&text).map_err(unreadable)).transpose()
    }

    pub(super) async fn save(&self, manifest: &Manifest) -> Result<()> {
        let text = serde_json::to_string_pretty(manifest).expect("a manifest has only text keys");
        self.destination.write(&self.manifest_path(), text + "\n").await
    }

    /// Writes what BigQuery needs to read the folder.
    pub(super) async fn describe(&self, table: &Table, format: Format, chain: &str) -> Result<()> {
        let (schema, ddl) = (bigquery::schema(table, format), bigquery::ddl(table, format, chain, &self.url()));
        for (extension, text) in [("schema.json", schema), ("sql", ddl)] {
            let path = format!("_bigquery/{}.{extension}", self.table);
            if self.destination.read(&path).await?.is_none_or(|old| old != text) {
                self.destination.write(&path, text).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::{Access, Location};

    #[tokio::test]
    async fn a_halt_ends_the_deletions_between_two_batches() {
        let disk = tempfile::TempDir::new().unwrap();
        let destination = Destination::open(&Location::Folder(disk.path().into()), &Access::default(), "chain").await;
        let destination = destination.unwrap();
        let part = |block| Part { day: chrono::NaiveDate::default(), blocks: block..block + 1, format: Format::Jsonl };
        let parts: Vec<_> = (0..70).map(part).collect();
        let table = disk.path().join("chain/logs");
        std::fs::create_dir_all(table.join("dt=1970-01-01")).unwrap();
        parts.iter().for_each(|part| std::fs::write(table.join(part.name()), "").unwrap());
        let list = async || Folder::list(&destination, "logs").await.unwrap();

        let (folder, halt) = (list().await, Halt::default());
        let (deleted, ()) = tokio::join!(biased; folder.delete(&parts, &halt), async { halt.request() });
        let deleted = deleted.unwrap();
        assert!(0 < deleted && deleted < parts.len());
        assert_eq!(list().await.files.len(), parts.len() - deleted);
        assert_eq!(folder.delete(&parts, &Halt::default()).await.unwrap(), parts.len());
        assert!(list().await.files.is_empty());
    }
}
