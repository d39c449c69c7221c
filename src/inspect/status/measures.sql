-- For each table and partition of a schema: about how many rows, the bytes of its rows, and those of its indexes.
-- Measuring a relation waits for an exclusive lock on it, so such a one counts with its size at the last vacuum.
WITH own AS MATERIALIZED (
    SELECT c.oid, relname::text, reltuples, relpages
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = {schema} AND relkind = 'r'
), locked AS MATERIALIZED (
    SELECT coalesce(indrelid, relation) AS oid FROM pg_locks LEFT JOIN pg_index ON indexrelid = relation
    WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL
)
SELECT relname,
       CASE WHEN reltuples > 0 THEN reltuples ELSE pg_stat_get_live_tuples(oid) END AS rows,
       CASE WHEN oid IN (TABLE locked) THEN relpages * current_setting('block_size')::int8
            ELSE pg_table_size(oid) END AS table_bytes,
       CASE WHEN oid NOT IN (TABLE locked) THEN pg_indexes_size(oid) END AS index_bytes
FROM own
