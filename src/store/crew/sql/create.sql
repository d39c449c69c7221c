-- They exist only while workers share a fast sync. UNLOGGED, since the ledger is the record: after a server crash
-- both are empty, and the work is shared out anew.
CREATE UNLOGGED TABLE blockhaul_crew (
    epoch       bigint PRIMARY KEY,  -- the plan holds while the chain has this one
    blocks      int8range NOT NULL,
    terms       text      NOT NULL,  -- the settings that every worker must have
    broken_link bigint               -- and until a worker finds that this block's parent is not the one below it
);

CREATE UNLOGGED TABLE blockhaul_claims (
    task       text      NOT NULL CHECK (task IN ('lay out', 'load', 'seal')),
    blocks     int8range NOT NULL,
    worker     integer,      -- the server process that holds the worker's lease; NULL while the task is free
    renewed_at timestamptz,  -- when the worker took it, or last stored a block
    takeovers  integer   NOT NULL DEFAULT 0,
    PRIMARY KEY (task, blocks)
);
