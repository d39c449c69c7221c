-- The index that is to become the primary key of table $1, whose first column is the block number. No row if it has one.
SELECT relname::text
FROM pg_index JOIN pg_class c ON c.oid = indexrelid
WHERE indrelid = $1::text::regclass AND indisunique AND indisvalid AND indpred IS NULL AND indkey[0] = 1
  AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = $1::text::regclass AND indisprimary)
LIMIT 1
