-- Moves handler $1 to block $2, unless that is NULL. $3: it has nothing left to do.
UPDATE blockhaul_handlers
SET next_block = coalesce($2, next_block), has_caught_up = has_caught_up OR $3, error = NULL
WHERE name = $1 AND ($2::int8 IS NOT NULL OR $3 AND NOT has_caught_up)
