-- The chain's tables. Keys, indexes and foreign keys are in index_ddl/, and are built after the load.
-- Fixed-width columns come first, so that rows need no padding.

CREATE TABLE blocks (
    number                   bigint        NOT NULL,
    timestamp                timestamptz   NOT NULL,
    gas_used                 bigint        NOT NULL,
    size                     bigint,
    blob_gas_used            bigint,
    slot_number              bigint,
    transaction_count        integer       NOT NULL,
    hash                     bytea         NOT NULL,
    parent_hash              bytea         NOT NULL,
    miner                    bytea         NOT NULL,
    gas_limit                numeric(20,0) NOT NULL,
    base_fee_per_gas         numeric(78,0),
    excess_blob_gas          numeric(20,0),
    difficulty               numeric(78,0) NOT NULL,
    total_difficulty         numeric(78,0),
    state_root               bytea         NOT NULL,
    transactions_root        bytea         NOT NULL,
    receipts_root            bytea         NOT NULL,
    withdrawals_root         bytea,
    parent_beacon_block_root bytea,
    requests_hash            bytea,
    block_access_list_hash   bytea,
    uncles_hash              bytea         NOT NULL,
    uncles                   bytea[]       NOT NULL,
    mix_hash                 bytea,
    nonce                    bytea,
    extra_data               bytea         NOT NULL,
    logs_bloom               bytea         NOT NULL,
    extra                    jsonb
) PARTITION BY RANGE (number);

CREATE TABLE transactions (
    block_number             bigint        NOT NULL,
    block_timestamp          timestamptz   NOT NULL,
    gas_used                 bigint,
    cumulative_gas_used      bigint,                 -- NULL where the chain has no receipt
    blob_gas_used            bigint,
    transaction_index        integer       NOT NULL,
    type                     smallint      NOT NULL,
    status                   smallint,               -- 1 or 0; NULL before Byzantium
    hash                     bytea         NOT NULL,
    from_address             bytea         NOT NULL,
    to_address               bytea,
    contract_address         bytea,
    value                    numeric(78,0) NOT NULL,
    nonce                    numeric(78,0) NOT NULL,
    gas_limit                numeric(20,0) NOT NULL,
    gas_price                numeric(78,0),
    effective_gas_price      numeric(78,0),
    max_fee_per_gas          numeric(78,0),
    max_priority_fee_per_gas numeric(78,0),
    max_fee_per_blob_gas     numeric(78,0),
    blob_gas_price           numeric(78,0),
    chain_id                 numeric(78,0),
    v                        numeric(78,0),
    r                        bytea,
    s                        bytea,
    state_root               bytea,                  -- the receipt's `root`, before Byzantium
    input                    bytea         NOT NULL,
    blob_versioned_hashes    bytea[],
    access_list              jsonb,
    authorization_list       jsonb,
    l1_fee                   numeric(78,0),          -- this and the next seven: rollups only
    l1_gas_used              numeric(78,0),
    l1_gas_price             numeric(78,0),
    l1_fee_scalar            numeric(26,6),
    l1_base_fee_scalar       numeric(78,0),
    l1_blob_base_fee         numeric(78,0),
    l1_blob_base_fee_scalar  numeric(78,0),
    gas_used_for_l1          numeric(78,0),
    extra                    jsonb
) PARTITION BY RANGE (block_number);

CREATE TABLE logs (
    block_number      bigint      NOT NULL,
    block_timestamp   timestamptz NOT NULL,
    log_index         integer     NOT NULL,          -- the position in the block
    transaction_index integer     NOT NULL,
    transaction_hash  bytea       NOT NULL,
    address           bytea       NOT NULL,
    topic0            bytea,
    topic1            bytea,
    topic2            bytea,
    topic3            bytea,
    data              bytea       NOT NULL
) PARTITION BY RANGE (block_number);

CREATE TABLE withdrawals (
    block_number     bigint        NOT NULL,
    block_timestamp  timestamptz   NOT NULL,
    position         integer       NOT NULL,         -- in the block
    withdrawal_index numeric(20,0) NOT NULL,         -- the consensus layer's running number
    validator_index  numeric(20,0) NOT NULL,
    address          bytea         NOT NULL,
    amount           numeric(20,0) NOT NULL          -- gwei
) PARTITION BY RANGE (block_number);
