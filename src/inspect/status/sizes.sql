-- For each table that schema $1 fills: about how many rows, the bytes of its rows, and those of its indexes.
-- Partitions are found by name, since one that is being loaded may be detached. Measuring a relation waits for an
-- exclusive lock on it, so such a one counts with its size at the last vacuum.
WITH own AS MATERIALIZED (
    SELECT c.oid, relname::text, relkind, reltuples, relpages
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = $1 AND relkind IN ('r', 'p')
), derived AS (
    SELECT name FROM {schema}.blockhaul_tables
), locked AS MATERIALIZED (
    SELECT coalesce(indrelid, relation) AS oid FROM pg_locks LEFT JOIN pg_index ON indexrelid = relation
    WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL
)
SELECT parent.relname,
       coalesce(sum(CASE WHEN leaf.reltuples > 0 THEN leaf.reltuples ELSE pg_stat_get_live_tuples(leaf.oid) END), 0)::int8,
       coalesce(sum(CASE WHEN leaf.oid IN (TABLE locked) THEN leaf.relpages * current_setting('block_size')::int8
                         ELSE pg_table_size(leaf.oid) END), 0)::int8,
       coalesce(sum(CASE WHEN leaf.oid NOT IN (TABLE locked) THEN pg_indexes_size(leaf.oid) END), 0)::int8
FROM own parent
LEFT JOIN (SELECT *, substring(relname FROM '^(.*)_[0-9]+$') AS stem FROM own WHERE relkind = 'r') leaf
       ON CASE WHEN leaf.relname IN (TABLE derived) THEN leaf.relname ELSE stem END = parent.relname
WHERE parent.relname IN (SELECT unnest(datasets) FROM {schema}.blockhaul_chain UNION ALL TABLE derived)
GROUP BY parent.oid, parent.relname
ORDER BY parent.oid
