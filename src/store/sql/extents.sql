-- Each partition's range, and whether all its tables can find a block without being read whole.
-- $1: the schema. $2: the tables. $3: their columns of block numbers.
SELECT lower(blocks), upper(blocks), bool_and(EXISTS (
    SELECT FROM pg_index i
    JOIN pg_class leaf ON leaf.oid = indrelid
    JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
    WHERE nspname = $1 AND relname = (parent || '_' || lower(blocks))::name AND attname = block_column
      AND indisvalid AND indpred IS NULL
))
FROM blockhaul_partitions, unnest($2::text[], $3::text[]) AS tables (parent, block_column)
WHERE lower(blocks) >= 0 AND NOT upper_inf(blocks)
GROUP BY blocks ORDER BY 1
