-- The columns of every table of schema $1, apart from the partitions.
SELECT relname::text, attname::text, atttypid, atttypmod
FROM pg_class c
JOIN pg_namespace n ON n.oid = relnamespace
JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
WHERE nspname = $1 AND relkind IN ('r', 'p') AND NOT relispartition
ORDER BY relname, attnum
