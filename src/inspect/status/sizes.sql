-- Adds up the measures of each table that schema $1 fills. Partitions are found by name, since one that is being loaded
-- may be detached.
WITH derived AS (
    SELECT name FROM {schema}.blockhaul_tables
), leaf AS (
    SELECT *, CASE WHEN relname IN (TABLE derived) THEN relname ELSE substring(relname FROM '^(.*)_[0-9]+$') END AS stem
    FROM ({measures}) AS measures
)
SELECT parent.relname::text,
       coalesce(sum(rows), 0)::int8, coalesce(sum(table_bytes), 0)::int8, coalesce(sum(index_bytes), 0)::int8
FROM pg_class parent
JOIN pg_namespace n ON n.oid = relnamespace
LEFT JOIN leaf ON stem = parent.relname
WHERE nspname = $1 AND relkind IN ('r', 'p')
  AND parent.relname::text IN (SELECT unnest(datasets) FROM {schema}.blockhaul_chain UNION ALL TABLE derived)
GROUP BY parent.oid, parent.relname
ORDER BY parent.oid
