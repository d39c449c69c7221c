-- Takes blocks $2 up to $3 from the derived tables of schema $1. Those blocks may announce other children next time, so
-- the children's tables lose all later blocks too. Returns each table that had any, where its loss ends, and whether it exists.
UPDATE blockhaul_tables t SET loaded = loaded - multirange(int8range($2, lost.upto))
FROM (SELECT name, CASE WHEN has_factory THEN 9223372036854775807 ELSE $3::int8 END AS upto FROM blockhaul_tables) lost
WHERE lost.name = t.name AND coalesce(loaded && int8range($2, lost.upto), true)
RETURNING t.name, lost.upto, to_regclass(format('%I.%I', $1::text, t.name)) IS NOT NULL
