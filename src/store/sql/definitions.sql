-- The indexes and constraints of table $1, in the order they were made, and in words that do not name the table:
-- name, whether it is a unique index, the index from USING on, the constraint.
WITH target AS (
    SELECT oid, quote_ident(relname) || ' USING ' AS before_method FROM pg_class WHERE oid = to_regclass($1)
)
SELECT c.relname::text, indisunique,
       substr(definition, strpos(definition, before_method) + length(before_method) - length('USING ')),
       pg_get_constraintdef(k.oid), c.oid
FROM target
JOIN pg_index ON indrelid = target.oid AND indisvalid
JOIN pg_class c ON c.oid = indexrelid
LEFT JOIN pg_constraint k ON conindid = indexrelid AND conrelid = indrelid AND contype IN ('p', 'u'),
pg_get_indexdef(indexrelid) AS definition
UNION ALL
SELECT conname::text, false, NULL, pg_get_constraintdef(k.oid), k.oid
FROM target JOIN pg_constraint k ON conrelid = target.oid AND contype IN ('f', 'c') AND conparentid = 0
ORDER BY 5
