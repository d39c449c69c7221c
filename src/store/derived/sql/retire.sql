-- Of the tables of schema $1 that are not among $2: forgets those that the operator has dropped, and stops the others
-- following the chain. Returns the ones for which that is news.
WITH dropped AS (
    DELETE FROM blockhaul_tables
    WHERE name <> ALL ($2) AND to_regclass(format('%I.%I', $1::text, name)) IS NULL
    RETURNING name
), failures AS (
    DELETE FROM blockhaul_undecoded WHERE table_name IN (TABLE dropped)
)
UPDATE blockhaul_tables
SET is_configured = false, loaded = coalesce(loaded, (SELECT range_agg(blocks) FROM blockhaul_ledger), '{}')
WHERE name <> ALL ($2) AND is_configured AND name NOT IN (TABLE dropped)
RETURNING name
