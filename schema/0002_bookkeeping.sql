-- All of blockhaul's own state. Every table has a primary key, without which a publication would forbid changing it.

CREATE TABLE blockhaul_chain (
    singleton       boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    chain_id        numeric(20,0) NOT NULL,
    datasets        text[]        NOT NULL,  -- the tables of 0001 that it fills; none where logs come by eth_getLogs
    start_block     bigint        NOT NULL,
    start_is_pruned boolean       NOT NULL,  -- the node had nothing older
    rules_proved    text[]        NOT NULL DEFAULT '{}',  -- of Ethereum's, by probing a chain that has no profile
    rules_refuted   text[]        NOT NULL DEFAULT '{}',  -- its blocks are held to all the others
    phase           text          NOT NULL CHECK (phase IN ('loading', 'indexing', 'indexed')),
    epoch           bigint        NOT NULL   -- every write checks it; a takeover or an unwind moves it
);

-- A batch commits its rows and its ledger row together, so the constraint makes a double load impossible.
CREATE TABLE blockhaul_ledger (
    blocks      int8range PRIMARY KEY,
    parent_hash bytea NOT NULL,  -- of the first block
    last_hash   bytea NOT NULL,
    verified    text  NOT NULL,  -- the level that every block in the range reached
    EXCLUDE USING gist (blocks WITH &&)
);

CREATE TABLE blockhaul_partitions (
    blocks int8range PRIMARY KEY,
    state  text NOT NULL CHECK (state IN ('unlogged', 'bare', 'sealed')),
    EXCLUDE USING gist (blocks WITH &&)
);

CREATE TABLE blockhaul_reorgs (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    detected_at timestamptz NOT NULL DEFAULT now(),
    first_block bigint      NOT NULL,  -- the first that was orphaned
    depth       bigint      NOT NULL,
    old_hash    bytea       NOT NULL,  -- the stored tip before the reorg
    new_hash    bytea       NOT NULL   -- and after it
);

-- Each range that a reorg, a rollback or a repair took out, in the order of their commits. `export` rewrites those days.
CREATE TABLE blockhaul_unwinds (
    id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    blocks int8range NOT NULL
);

-- What a running sync last said of itself, for `status`. Workers have a row each.
CREATE TABLE blockhaul_heartbeat (
    process           integer PRIMARY KEY,  -- the server's, for the sync's control connection
    reported_at       timestamptz      NOT NULL,
    phase             text             NOT NULL,
    head              bigint,
    blocks_per_second double precision NOT NULL,
    bytes_per_second  double precision NOT NULL,  -- of JSON
    eta_seconds       double precision
);

-- Stands in for `blocks` where that is not filled: every recent block, and a few older ones.
-- Also for each height that the chain skipped, with the last hash before it in both columns.
CREATE TABLE blockhaul_checkpoints (
    number      bigint PRIMARY KEY,
    hash        bytea NOT NULL,
    parent_hash bytea NOT NULL
);

-- The tables that are decoded from logs.
CREATE TABLE blockhaul_tables (
    name          text PRIMARY KEY,
    definition    text    NOT NULL,  -- the event, addresses and start that its rows follow from
    columns       text    NOT NULL,
    start_block   bigint  NOT NULL,
    has_factory   boolean NOT NULL,  -- its rows depend on all earlier blocks
    loaded        int8multirange,    -- NULL while it is written with the chain, and so has what the ledger has
    is_configured boolean NOT NULL,
    is_indexed    boolean NOT NULL,
    is_filtered   boolean NOT NULL   -- some of its logs came by eth_getLogs, which no root proves complete
);

CREATE TABLE blockhaul_undecoded (
    block_number     bigint  NOT NULL,
    log_index        integer NOT NULL,
    table_name       text    NOT NULL,
    transaction_hash bytea   NOT NULL,
    contract_address bytea   NOT NULL,
    topics           bytea[] NOT NULL,
    data             bytea   NOT NULL,
    reason           text    NOT NULL,
    PRIMARY KEY (table_name, block_number, log_index)
);

CREATE TABLE blockhaul_handlers (
    name          text PRIMARY KEY,
    inputs        text[]  NOT NULL,  -- its first block, and a digest of each table's definition that it reads
    next_block    bigint  NOT NULL,
    owes_unwind   boolean NOT NULL,  -- it has yet to undo next_block and later ones
    leftover_from bigint,            -- an unwind left rows of this block or later ones behind
    tables        text[]  NOT NULL,  -- names of which some may be its tables
    unwind_sql    text,              -- for `rollback`, which reads no configuration
    is_configured boolean NOT NULL,
    has_caught_up boolean NOT NULL,
    error         text
);
