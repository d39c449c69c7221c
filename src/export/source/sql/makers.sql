-- The tables that are filled from the chain's own: each name, its handler if it has one, what decides its rows,
-- whether they depend on all earlier blocks, and whether it is exported without being named.
SELECT name, NULL, definition, has_factory, is_configured FROM blockhaul_tables
UNION ALL
SELECT unnest(tables), name, array_to_string(inputs, ', '), true, false FROM blockhaul_handlers
ORDER BY 2 NULLS FIRST, 1
