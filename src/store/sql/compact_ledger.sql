-- Merges the ledger rows within [$1, $2) that touch, link by hash and reached the same level.
WITH old AS (
    DELETE FROM blockhaul_ledger WHERE blocks <@ int8range($1, $2) RETURNING *
), marked AS (
    SELECT *, (lower(blocks), parent_hash, verified) IS DISTINCT FROM
              (lag(upper(blocks)) OVER w, lag(last_hash) OVER w, lag(verified) OVER w) AS starts_run
    FROM old WINDOW w AS (ORDER BY blocks)
), runs AS (
    SELECT *, count(*) FILTER (WHERE starts_run) OVER (ORDER BY blocks) AS run FROM marked
)
INSERT INTO blockhaul_ledger (blocks, parent_hash, last_hash, verified)
SELECT int8range(min(lower(blocks)), max(upper(blocks))),
       (array_agg(parent_hash ORDER BY blocks))[1],
       (array_agg(last_hash ORDER BY blocks DESC))[1],
       min(verified)
FROM runs GROUP BY run
