-- Handler $1, with the inputs $2. If any is new, or $5 says so, it starts over. Tells whether it did.
-- A replay leaves a mark among the inputs, by which an export knows that its files are stale.
WITH old AS (SELECT next_block > 0 AND (NOT inputs @> $2 OR $5) AS starts_over FROM blockhaul_handlers WHERE name = $1)
INSERT INTO blockhaul_handlers AS h (name, inputs, next_block, owes_unwind, tables, unwind_sql, is_configured, has_caught_up)
VALUES ($1, $2, 0, false, $3, $4, true, false)
ON CONFLICT (name) DO UPDATE
SET inputs = $2 || CASE WHEN $5 AND (TABLE old) THEN ARRAY['replayed in ' || txid_current()]
                        ELSE ARRAY(SELECT mark FROM unnest(h.inputs) AS mark WHERE mark LIKE 'replayed in %') END,
    tables = $3, unwind_sql = $4, is_configured = true, has_caught_up = false,
    next_block = CASE WHEN (TABLE old) THEN 0 ELSE h.next_block END,
    owes_unwind = h.owes_unwind OR (TABLE old)
RETURNING coalesce((TABLE old), false)
