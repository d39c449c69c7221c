-- The shards of the tables $2 of schema $1.
SELECT shardid
FROM pg_dist_shard
JOIN pg_dist_partition USING (logicalrelid)
JOIN pg_class c ON c.oid = logicalrelid
JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = $1 AND relname = ANY ($2) AND partmethod = 'h'
