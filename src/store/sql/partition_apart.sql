-- The first partition within [$2, $3) that cannot be read through the parents in schema $1: one that is not attached
-- yet, or an UNLOGGED one, whose own tables must be locked against the rewrite by SET LOGGED.
SELECT lower(blocks), upper(blocks)
FROM blockhaul_partitions
WHERE blocks && int8range($2, $3) AND lower(blocks) >= 0 AND NOT upper_inf(blocks)
  AND (state = 'unlogged' OR state = 'bare' AND NOT EXISTS (
    SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = $1 AND relname = ('blocks_' || lower(blocks))::name AND relispartition
))
ORDER BY 1 LIMIT 1
