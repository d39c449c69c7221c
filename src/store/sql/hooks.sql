-- What the operator has hung on the tables $2 of schema $1: triggers or foreign keys, and publications.
WITH ours AS (
    SELECT coalesce(relid, c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN pg_partition_tree(c.oid) ON true
    WHERE nspname = $1 AND relname = ANY ($2)
)
SELECT
    EXISTS (SELECT FROM pg_trigger WHERE tgrelid IN (TABLE ours) AND NOT tgisinternal)
    OR EXISTS (SELECT FROM pg_constraint WHERE confrelid IN (TABLE ours) AND conrelid NOT IN (TABLE ours)
                                          AND conparentid = 0 AND conname <> 'blockhaul_block'),
    EXISTS (SELECT FROM pg_publication WHERE puballtables)
    OR EXISTS (SELECT FROM pg_publication_rel WHERE prrelid IN (TABLE ours))
    -- A publication of the whole schema takes in the ledger too.
    OR EXISTS (SELECT FROM pg_publication_tables WHERE schemaname = $1 AND tablename = 'blockhaul_ledger')
