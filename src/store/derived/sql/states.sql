-- Each derived table, with the bounds of the ranges that it has, and of those that it lacks.
WITH ledger AS (SELECT coalesce(range_agg(blocks), '{{}}') AS stored FROM {schema}.blockhaul_ledger)
SELECT name, start_block, loaded IS NULL,
       ARRAY(SELECT unnest(ARRAY[lower(run), upper(run)]) FROM unnest(coalesce(loaded, stored)) AS run),
       ARRAY(SELECT unnest(ARRAY[lower(run), upper(run)])
             FROM unnest((stored - loaded) * multirange(int8range(start_block, NULL))) AS run),
       is_configured, is_indexed, is_filtered
FROM {schema}.blockhaul_tables, ledger
ORDER BY name
