-- $1: the schema. A role's or the server's timeouts would end index builds, and the idle session that holds the lock.
-- Settings that this server's version lacks drop out in the join.
SELECT set_config(name, value, false)
FROM (VALUES
    ('search_path', quote_ident($1) || ', public'),
    ('transaction_timeout', '0'),
    ('lock_timeout', '0'),
    ('idle_in_transaction_session_timeout', '0'),
    ('idle_session_timeout', '0'),
    ('default_transaction_isolation', 'read committed'),
    ('client_min_messages', 'error'),
    ('jit', 'off'),
    -- The server frees a vanished client's locks after about half a minute.
    ('tcp_keepalives_idle', '15'),
    ('tcp_keepalives_interval', '5'),
    ('tcp_keepalives_count', '4'),
    -- pglz would make the transactions' COPY two to three times dearer.
    ('default_toast_compression', 'lz4'),
    -- Each writer then takes one connection and one core of each Citus worker, not one for each shard.
    ('citus.multi_shard_modify_mode', 'sequential'),
    -- Foreign keys need the first. The others would take the bookkeeping off the coordinator.
    ('citus.shard_replication_factor', '1'),
    ('citus.enable_schema_based_sharding', 'off'),
    ('citus.use_citus_managed_tables', 'off'),
    -- Completion must be durable. Bulk batches turn it off for themselves.
    ('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'local'))
) AS wanted (name, value)
JOIN pg_settings USING (name)
WHERE name <> 'default_toast_compression' OR value = ANY (enumvals)
