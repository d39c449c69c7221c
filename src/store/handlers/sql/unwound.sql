-- Handler $1 has unwound block $2, leaving rows from block $3 on. Earlier leftovers stand if they are below $2.
UPDATE blockhaul_handlers
SET owes_unwind = false, leftover_from = least(CASE WHEN leftover_from < $2 THEN leftover_from END, $3)
WHERE name = $1
