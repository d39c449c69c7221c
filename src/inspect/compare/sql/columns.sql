-- The columns of the tables $2 of schema $1, each with the table's block column.
SELECT c.relname::text, CASE c.relname WHEN 'blocks' THEN 'number' ELSE 'block_number' END,
       attname::text, format_type(atttypid, atttypmod), atttypid < 16384 AS is_built_in,
       EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND attnum = ANY (conkey))
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
WHERE nspname = $1 AND c.relname = ANY ($2)
ORDER BY c.relname, attnum
