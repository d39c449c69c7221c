-- Removes this worker's finished tasks: the loads that begin at $1, and the seals that begin at $2.
-- $3 says that it has stored something, which renews the other loads.
WITH mine AS (
    SELECT task, blocks, lower(blocks) = ANY (CASE task WHEN 'load' THEN $1::int8[] WHEN 'seal' THEN $2::int8[] END) AS is_done
    FROM blockhaul_claims WHERE worker = pg_backend_pid()
), done AS (
    DELETE FROM blockhaul_claims WHERE (task, blocks) IN (SELECT task, blocks FROM mine WHERE is_done)
)
UPDATE blockhaul_claims SET renewed_at = now() WHERE $3 AND (task, blocks) IN (SELECT task, blocks FROM mine WHERE NOT is_done)
