-- Takes the lowest free task of the kinds $1; of blocks to load, only the first $2.
-- One statement, so a worker that freezes cannot be left holding a row.
WITH free AS (
    SELECT task, blocks, takeovers FROM blockhaul_claims c
    WHERE worker IS NULL AND task = ANY ($1) AND NOT EXISTS (
        SELECT FROM blockhaul_claims due WHERE due.task = 'load'
           AND CASE c.task WHEN 'seal' THEN due.blocks && c.blocks WHEN 'lay out' THEN due.worker IS NULL END)
    ORDER BY blocks LIMIT 1 FOR UPDATE SKIP LOCKED
), part AS (
    SELECT *, CASE task WHEN 'load' THEN blocks * int8range(NULL, lower(blocks) + $2) ELSE blocks END AS taken FROM free
), rest AS (
    INSERT INTO blockhaul_claims (task, blocks, takeovers)
    SELECT task, blocks - taken, takeovers FROM part WHERE taken <> blocks
)
UPDATE blockhaul_claims c SET blocks = taken, worker = pg_backend_pid(), renewed_at = now()
FROM part WHERE (c.task, c.blocks) = (part.task, part.blocks)
RETURNING c.task, lower(taken), upper(taken)
