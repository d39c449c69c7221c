//! One table's files in the destination.

use super::{
    ExportError, Format, Result, bigquery, destination::Destination, manifest::Manifest, part::Part, source::Table,
};
use crate::chain::RangeSet;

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

    pub(super) fn add(&mut self, file: File) {
        let at = self.files.partition_point(|other| other.part.blocks.start < file.part.blocks.start);
        self.files.insert(at, file);
    }

    pub(super) async fn remove(&mut self, parts: &[Part]) -> Result<()> {
        for part in parts {
            self.destination.delete(&format!("{}/{}", self.table, part.name())).await?;
            self.files.retain(|file| file.part != *part);
        }
        Ok(())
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
