-- The newest rows that have address $1, from block $2 on and before position ($3, $4, $5); at most $6.
-- Only the index on the address and the block number gives this order. With a plain equality, the planner would look
-- for a busy address by reading the primary key backwards, however long ago it was busy.
SELECT {columns}
FROM {table}
WHERE ({column}, block_number) BETWEEN ($1, $2) AND ($1, $3)
  AND block_number BETWEEN $2 AND $3
  AND (block_number < $3 OR (transaction_index, {log_index}) < ($4, $5))
ORDER BY {column} DESC, block_number DESC, {order} DESC
LIMIT $6
