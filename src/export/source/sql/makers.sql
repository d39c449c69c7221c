-- The tables that are filled from the chain's own: each name, its handlers if it has any, what decides its rows,
-- whether they depend on all earlier blocks, and whether it is exported without being named.
-- Any configured handler that names a table may be its writer. Without one, the retired one that came furthest counts.
WITH named AS (
    SELECT relation, name::text, array_to_string(inputs, ', ') AS inputs, rank() OVER (
        PARTITION BY relation ORDER BY is_configured DESC, CASE WHEN NOT is_configured THEN next_block END DESC
    ) AS place
    FROM blockhaul_handlers, unnest(tables) AS relation
)
SELECT name, NULL::text[], definition, has_factory, is_configured FROM blockhaul_tables
UNION ALL
SELECT relation, array_agg(name ORDER BY name), string_agg(DISTINCT inputs, '; ' ORDER BY inputs), true, false
FROM named WHERE place = 1 GROUP BY relation
ORDER BY 2 NULLS FIRST, 1
