-- All of blockhaul's own state. Every table has a primary key, without which a publication would forbid changing it.

CREATE TABLE blockhaul_chain (
    singleton       boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    chain_id        numeric(20,0) NOT NULL,
    start_block     bigint        NOT NULL,
    start_is_pruned boolean       NOT NULL,  -- the node had nothing older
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

-- What a running sync last said of itself, for `status`. Nothing else reads it.
CREATE TABLE blockhaul_heartbeat (
    singleton         boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    reported_at       timestamptz      NOT NULL,
    phase             text             NOT NULL,
    head              bigint,
    blocks_per_second double precision NOT NULL,
    bytes_per_second  double precision NOT NULL,  -- of JSON
    eta_seconds       double precision
);
