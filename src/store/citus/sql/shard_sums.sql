-- Adds up what each node has measured in schema $1. A shard's name ends in its id, and a partition's may look alike.
SELECT c.relname::text, sum(rows) AS rows, sum(table_bytes) AS table_bytes, sum(index_bytes) AS index_bytes
FROM json_array_elements({answers}) AS answer
CROSS JOIN json_to_recordset(answer) AS shard (relname text, rows float8, table_bytes int8, index_bytes int8)
JOIN pg_dist_shard ON shardid::text = substring(shard.relname FROM '_([0-9]+)$')
JOIN pg_class c ON c.oid = logicalrelid
JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = $1
  AND NOT EXISTS (SELECT FROM pg_dist_partition JOIN pg_class own ON own.oid = logicalrelid
                  WHERE own.relnamespace = n.oid AND own.relname = shard.relname::name)
GROUP BY 1
