-- Turns the blocks below $1, which now have a partition, into tasks: to load what the ledger lacks, and to seal.
WITH laid AS (
    DELETE FROM blockhaul_claims WHERE task = 'lay out' AND worker = pg_backend_pid()
    RETURNING blocks * int8range(NULL, $1) AS share, blocks * int8range($1, NULL) AS rest
)
INSERT INTO blockhaul_claims (task, blocks)
SELECT 'lay out', rest FROM laid WHERE NOT isempty(rest)
UNION ALL
SELECT 'seal', share FROM laid
UNION ALL
SELECT 'load', unnest(multirange(share) - (SELECT coalesce(range_agg(blocks), '{}') FROM blockhaul_ledger WHERE blocks && share))
FROM laid
