//! Settings: flags first, then the environment, `.env.local`, `.env` and `blockhaul.toml`.

pub mod catalog;
mod chains;
mod contracts;
mod entry;
mod handlers;
mod layers;
mod values;

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use tracing::level_filters::LevelFilter;

use catalog::Setting;
pub use chains::ChainSettings;
use layers::Layer;
pub use layers::Origin;
pub use values::{between, date, destination, duration, number};

use crate::{
    export::{Access, Overrides},
    handler::Routine,
    monitor::{Listen, Options},
    observe::LogFormat,
    store::{SchemaName, connection::DatabaseUrl},
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

type Result<T> = std::result::Result<T, ConfigError>;

pub enum DatabaseChoice {
    Server(Box<DatabaseUrl>),
    Embedded(PathBuf),
}

pub struct Settings {
    /// The first that has a name decides.
    layers: Vec<Layer>,
    /// Where the files are.
    folder: PathBuf,
    /// Those that are compiled into this program.
    handlers: Vec<Routine>,
    replayed: Vec<String>,
}

struct Found<'a> {
    variable: String,
    text: &'a str,
    origin: Origin,
}

impl Found<'_> {
    fn parse<T>(&self, parse: impl FnOnce(&str) -> std::result::Result<T, String>) -> Result<T> {
        parse(self.text).map_err(|reason| ConfigError(format!("{} (from {}): {reason}", self.variable, self.origin)))
    }
}

impl Settings {
    /// Reads the files in `folder`. Flags are given under their variables' names.
    pub fn load(flags: Vec<(String, String)>, environment: Vec<(String, String)>, folder: &Path) -> Result<Self> {
        let layers = vec![
            Layer::new(Origin::Flag, flags),
            Layer::new(Origin::Environment, environment),
            Layer::from_env_file(folder, ".env.local")?,
            Layer::from_env_file(folder, ".env")?,
            Layer::from_toml(folder)?,
        ];
        Ok(Self { layers, folder: folder.into(), handlers: Vec::new(), replayed: Vec::new() })
    }

    /// `replayed` names handlers, of these or of `blockhaul.toml`, that are to start over.
    pub fn with_handlers(self, handlers: Vec<Routine>, replayed: Vec<String>) -> Self {
        Self { handlers, replayed, ..self }
    }

    pub fn compiled_handlers(&self) -> &[Routine] {
        &self.handlers
    }

    pub fn logging(&self) -> Result<(LogFormat, LevelFilter)> {
        Ok((
            self.get(catalog::LOG_FORMAT, values::log_format)?.unwrap_or(LogFormat::Pretty),
            self.get(catalog::LOG_LEVEL, values::log_level)?.unwrap_or(LevelFilter::INFO),
        ))
    }

    pub fn monitoring(&self) -> Result<Options> {
        let seconds =
            |setting, default| Ok(Duration::from_secs(self.get(setting, between(1, 1 << 30))?.unwrap_or(default)));
        Ok(Options {
            listen: self.get(catalog::HTTP_ADDR, values::listen)?.unwrap_or(Listen::Default),
            most_lag_blocks: self.get(catalog::READY_MAX_LAG_BLOCKS, number)?.unwrap_or(64),
            most_lag_time: seconds(catalog::READY_MAX_LAG_SECONDS, 60)?,
            webhook: self.get(catalog::ALERT_WEBHOOK_URL, values::webhook_url)?,
            stall: seconds(catalog::ALERT_STALL_SECONDS, 300)?,
        })
    }

    pub fn export_types(&self) -> Result<Overrides> {
        Ok(self.get(catalog::EXPORT_TYPES, Overrides::parse)?.unwrap_or_default())
    }

    /// The clouds' own variables may be in the `.env` files too.
    pub fn export_access(&self) -> Result<Access> {
        let names = self.layers.iter().flat_map(|layer| layer.values.keys());
        let found = names.filter(|name| name.starts_with("AWS_") || name.starts_with("GOOGLE_"));
        let found = found.filter_map(|name| self.find(&[name]));
        Ok(Access {
            variables: found.map(|found| (found.variable, found.text.into())).collect(),
            uses_ambient_credentials: self.get(catalog::EXPORT_AMBIENT_CREDENTIALS, values::boolean)?.unwrap_or(false),
        })
    }

    /// About what look like misspelt settings.
    pub fn warnings(&self) -> Vec<String> {
        let files = self.layers.iter().filter(|layer| matches!(layer.origin, Origin::File(_)));
        let warn = |layer: &Layer| -> Vec<String> {
            let warning =
                |(key, setting)| format!("{} sets {key}, which is no setting; did you mean {setting}?", layer.origin);
            layer.near_misses().map(warning).collect()
        };
        files.flat_map(warn).collect()
    }

    pub fn database(&self) -> Result<DatabaseChoice> {
        if let Some(url) = self.get(catalog::DATABASE_URL, DatabaseUrl::parse)? {
            // The commands that blockhaul prints name the server without its password, which a lower layer may have.
            let others = self.given(catalog::DATABASE_URL).filter_map(|text| DatabaseUrl::parse(text).ok());
            let same =
                others.filter(|other| other.to_string() == url.to_string()).find(|other| other.password().is_some());
            let (url, password) = (same.unwrap_or(url), self.find(&["PGPASSWORD"]).map(|found| found.text.to_owned()));
            return Ok(DatabaseChoice::Server(Box::new(url.or_password(password))));
        }
        let folder = self.get(catalog::DATA_DIR, values::path)?.or_else(default_data_dir);
        let missing =
            || ConfigError("there is no home directory to keep the data in; set DATA_DIR or DATABASE_URL".into());
        folder.map(DatabaseChoice::Embedded).ok_or_else(missing)
    }

    pub fn schema(&self) -> Result<Option<SchemaName>> {
        self.get(catalog::DATABASE_SCHEMA, SchemaName::parse)
    }

    pub fn origin(&self, setting: &Setting) -> Option<Origin> {
        self.find(&[setting.name]).map(|found| found.origin)
    }

    /// Whether an empty value hides one below it.
    pub fn is_blanked(&self, setting: &Setting) -> bool {
        self.origin(setting).is_none() && self.given(setting).any(|text| !text.is_empty())
    }

    fn given(&self, setting: &Setting) -> impl Iterator<Item = &str> {
        self.layers.iter().filter_map(|layer| Some(layer.values.get(setting.name)?.trim()))
    }

    fn get<T>(
        &self,
        setting: &Setting,
        parse: impl FnOnce(&str) -> std::result::Result<T, String>,
    ) -> Result<Option<T>> {
        self.find(&[setting.name]).map(|found| found.parse(parse)).transpose()
    }

    /// An empty value stands for the default, and hides the layers below.
    fn find(&self, variables: &[&str]) -> Option<Found<'_>> {
        let found = self.layers.iter().find_map(|layer| {
            let (variable, text) = variables.iter().find_map(|&variable| layer.values.get_key_value(variable))?;
            Some(Found { variable: variable.clone(), text: text.trim(), origin: layer.origin })
        });
        found.filter(|found| !found.text.is_empty())
    }
}

fn default_data_dir() -> Option<PathBuf> {
    let in_home = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
    let chosen = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(in_home)))?.join("blockhaul"))
}
