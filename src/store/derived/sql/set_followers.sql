-- The tables $1 follow the chain. Any other that did takes a copy of the ledger, to keep for itself.
UPDATE blockhaul_tables
SET loaded = CASE WHEN name <> ALL ($1) THEN (SELECT coalesce(range_agg(blocks), '{}') FROM blockhaul_ledger) END
WHERE (loaded IS NULL) <> (name = ANY ($1))
