-- The newest logs that have topic $1, from block $2 on and before position ($3, $4, $5); at most $6, and if $7 is
-- given, only of those events. A topic's index has no order, so this is asked of one partition at a time, whose own
-- statistics decide between sorting a rare topic's logs and reading the primary key backwards for a frequent one.
SELECT {columns}
FROM {table}
WHERE {column} = $1
  AND block_number BETWEEN $2 AND $3
  AND (block_number < $3 OR (transaction_index, log_index) < ($4, $5))
  AND ($7 IS NULL OR topic0 = ANY ($7))
ORDER BY block_number DESC, log_index DESC
LIMIT $6
