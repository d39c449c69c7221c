-- Those of the names $2 that are tables of schema $1 with a numeric block_number, and are neither among $3 nor derived.
SELECT relname::text
FROM pg_class c
JOIN pg_namespace n ON n.oid = relnamespace
JOIN pg_attribute ON attrelid = c.oid AND attname = 'block_number'
JOIN pg_type t ON t.oid = atttypid AND typcategory = 'N'
WHERE nspname = $1 AND relkind IN ('r', 'p') AND relname = ANY ($2) AND relname <> ALL ($3)
  AND relname NOT IN (SELECT name FROM {schema}.blockhaul_tables)
ORDER BY 1
