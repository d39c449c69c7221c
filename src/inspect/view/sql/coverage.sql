-- The ledger's runs, cut at the partitions' bounds, in the same snapshot as the epoch. $1: the schema's name.
-- The parent tables do not show a detached partition's rows, and a crash may have emptied an UNLOGGED one.
SELECT epoch, start_block, phase = 'indexed', lower(run), upper(run), is_readable, is_sealed
FROM {schema}.blockhaul_chain
LEFT JOIN (
    SELECT unnest(range_agg(l.blocks * p.blocks)) AS run,
           p.state = 'sealed' AS is_sealed,
           p.state <> 'unlogged' AND EXISTS (
               SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
               WHERE nspname = $1 AND relname = ('blocks_' || lower(p.blocks))::name AND relispartition
           ) AS is_readable
    FROM {schema}.blockhaul_partitions p JOIN {schema}.blockhaul_ledger l ON l.blocks && p.blocks
    GROUP BY p.blocks, p.state
) AS runs ON true
ORDER BY run
