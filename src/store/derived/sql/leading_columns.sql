-- The first column of each whole, valid index of table $1, and whether the index is unique.
SELECT attname::text, indisunique
FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
WHERE indrelid = $1::text::regclass AND indisvalid AND indpred IS NULL
