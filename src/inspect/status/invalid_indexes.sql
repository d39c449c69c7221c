-- The indexes of schema $1 that queries cannot use.
SELECT relname::text
FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = $1 AND NOT indisvalid
ORDER BY 1
