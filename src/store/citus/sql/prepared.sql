-- On a worker: the transactions that the coordinator has prepared there, and has yet to commit or abort.
SELECT coalesce(string_agg(gid, ' '), '') FROM pg_prepared_xacts
WHERE database = current_database() AND starts_with(gid, 'citus_0_')
