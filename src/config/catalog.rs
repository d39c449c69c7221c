//! Every setting, declared once for flags, variables, `.env` lines and `blockhaul.toml` keys.

#[derive(Debug, PartialEq, Eq)]
pub struct Setting {
    /// As a variable.
    pub name: &'static str,
    /// What `--help` calls the value.
    pub value: &'static str,
    pub help: &'static str,
}

impl Setting {
    pub fn flag(&self) -> String {
        self.name.to_lowercase().replace('_', "-")
    }
}

macro_rules! settings {
    ($($group:ident = [$($name:ident $value:literal $help:literal)*])*) => {
        $($(pub const $name: &Setting = &Setting { name: stringify!($name), value: $value, help: $help };)*)*
        $(pub const $group: &[&Setting] = &[$($name),*];)*
        pub const ALL: &[&Setting] = &[$($($name),*),*];
    };
}

settings! {
    PER_CHAIN = [
        RPC_URL "URL" "The node's HTTP endpoint, or several, comma-separated"
        WS_RPC_URL "URL" "WebSocket endpoint for new heads [default: poll]"
        ERA_SOURCE "FOLDER|URL" "era1 or ere archives to load from; the node takes over where they end"
        START_BLOCK "HEIGHT" "The first block to store [default: the oldest that the node has]"
        END_BLOCK "HEIGHT" "Exit once this block is stored and indexed [default: follow the tip]"
        ENABLE_FAST_SYNC "BOOL" "false builds the indexes first and loads everything in maintenance mode [default: true]"
        FAST_SYNC_END_HEIGHT "HEIGHT" "The last block of fast sync [default: the final height]"
        FAST_SYNC_ONLY "BOOL" "Exit when fast sync and index building are done [default: false]"
        FAST_SYNC_UNLOGGED "BOOL" "Load into UNLOGGED tables, and log them before indexing [default: false]"
        DATASETS "NAMES" "Tables to fill, also token_transfers or traces; or events alone for only the contracts' [default: blocks,transactions,logs,withdrawals]"
        BACKFILL_STEP_BLOCKS "BLOCKS" "Most blocks to backfill for each new block at the tip [default: no limit]"
        VERIFY "LEVEL" "structure, lenient, roots or senders [default: roots]"
        AUTO_HANDLE_REORGS "BOOL" "false stops at a reorg and prints the rollback command [default: true]"
        MAX_REORG_DEPTH "BLOCKS" "A deeper fork stops the sync and deletes nothing [default: per chain, at least 100]"
        PARTITION_BLOCKS "BLOCKS" "Blocks per new partition [default: by data size]"
        INDEX_DDL_DIR "FOLDER" "SQL files with the keys and indexes to build [default: built in]"
        RPC_RATE_LIMIT "CALLS" "Most calls per second to each endpoint [default: learned]"
        RPC_CONCURRENCY "REQUESTS" "Most requests in flight to each endpoint [default: learned, up to 64]"
        RPC_BATCH_SIZE "CALLS" "Most calls in one request [default: learned, up to 100]"
    ]
    RESOURCES = [
        BLOCK_BUFFER_MB "MB" "Bound on all block data in flight [default: 512]"
        DATABASE_WRITERS "COUNT" "Parallel COPY statements, and parallel index builds [default: the cores, 2 to 8]"
    ]
    DATABASE = [
        DATABASE_URL "URL" "The PostgreSQL server [default: an embedded one]"
        DATABASE_SCHEMA "NAME" "The chain's schema; with several chains, a prefix [default: the chain's name, or what is there]"
        DATA_DIR "FOLDER" "Where the embedded server keeps its data [default: the user's data directory]"
    ]
    MONITORING = [
        HTTP_ADDR "ADDRESS" "Where to serve /metrics, /health, /ready, /readyz and /status, or off [default: 127.0.0.1:9464]"
        READY_MAX_LAG_BLOCKS "BLOCKS" "/readyz fails when more blocks than this are missing [default: 64]"
        READY_MAX_LAG_SECONDS "SECONDS" "/readyz fails when the tip was last reached longer ago [default: 60]"
        ALERT_WEBHOOK_URL "URL" "Discord, Slack or generic webhook for fatal errors, stalls and completion"
        ALERT_STALL_SECONDS "SECONDS" "How long without a stored block counts as a stall [default: 300]"
    ]
    EXPORT = [
        EXPORT_TYPES "TYPES" "Other types for some columns, such as transactions.value=decimal,bytea=string"
        EXPORT_AMBIENT_CREDENTIALS "BOOL" "Without a key, reach the bucket with the machine's or the pod's role [default: false]"
    ]
    LOGGING = [
        LOG_LEVEL "LEVEL" "error, warn, info, debug or trace [default: info]"
        LOG_FORMAT "FORMAT" "pretty or json [default: pretty]"
    ]
}

/// Only for a chain that is not known by name.
pub const CHAIN_ID: &Setting =
    &Setting { name: "CHAIN_ID", value: "ID", help: "The id that the chain's nodes must have" };
