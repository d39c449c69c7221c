-- Frees the tasks of worker $1, less the blocks that it has stored.
WITH abandoned AS (DELETE FROM blockhaul_claims WHERE worker = $1 RETURNING *)
INSERT INTO blockhaul_claims (task, blocks, takeovers)
SELECT task, unnest(multirange(a.blocks) - (
           SELECT coalesce(range_agg(l.blocks), '{}') FROM blockhaul_ledger l WHERE task = 'load' AND l.blocks && a.blocks)),
       takeovers + 1
FROM abandoned a
