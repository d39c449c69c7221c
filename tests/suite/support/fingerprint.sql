SELECT 'state', phase, start_block FROM blockhaul_chain;
SELECT 'ledger', verified, range_agg(blocks) FROM blockhaul_ledger GROUP BY verified;
SELECT 'ledger rows that contradict the blocks', count(*)
FROM blockhaul_ledger l
LEFT JOIN blocks first ON first.number = lower(l.blocks) LEFT JOIN blocks last ON last.number = upper(l.blocks) - 1
WHERE (first.parent_hash, last.hash) IS DISTINCT FROM (l.parent_hash, l.last_hash);
SELECT 'unsealed partitions', count(*) FROM blockhaul_partitions WHERE state <> 'sealed';

SELECT 'index', relname, indisvalid FROM pg_index JOIN pg_class ON oid = indexrelid
WHERE relkind = 'I' AND relnamespace = to_regnamespace(quote_ident(current_schema())) ORDER BY 2;
SELECT 'constraint', conname, convalidated FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid
WHERE relkind = 'p' AND contype IN ('p', 'f') AND conparentid = 0
  AND relnamespace = to_regnamespace(quote_ident(current_schema())) ORDER BY 2;

-- A leftover of an interrupted step: unlogged, detached, without autovacuum, or an index that no parent adopted.
SELECT 'leftover', relname FROM pg_class
WHERE relnamespace = to_regnamespace(quote_ident(current_schema()))
  AND (relpersistence <> 'p' OR reloptions IS NOT NULL
       OR relkind IN ('r', 'i') AND NOT relispartition AND relname NOT LIKE 'blockhaul%')
ORDER BY 2;
