-- The columns of the chain's tables in schema $1: the tables named in $2, and any other that is partitioned by
-- block_number and has a partition with the bounds and the suffix of one of blockhaul's. An operator's tables do not.
SELECT c.relname::text, b.attname::text, a.attname::text, format_type(a.atttypid, a.atttypmod),
       a.atttypid < 16384 AS is_built_in,
       EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND a.attnum = ANY (conkey))
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_partitioned_table ON partrelid = c.oid AND partstrat = 'r' AND partnatts = 1
JOIN pg_attribute b ON b.attrelid = c.oid AND b.attnum = partattrs[0]
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
WHERE nspname = $1 AND NOT c.relispartition AND (
    c.relname = ANY ($2)
    OR b.attname = 'block_number' AND c.oid IN (
        SELECT inhparent
        FROM {schema}.blockhaul_partitions p
        JOIN pg_class leaf ON split_part(leaf.relname, '_', -1) = lower(p.blocks)::text
        JOIN pg_inherits ON inhrelid = leaf.oid
        WHERE pg_get_expr(leaf.relpartbound, 0)
              = format('FOR VALUES FROM (%L) TO (%L)', lower(p.blocks), upper(p.blocks))
    )
)
ORDER BY c.relname, a.attnum
