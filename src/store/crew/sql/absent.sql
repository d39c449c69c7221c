-- The workers that have tasks but no longer hold the lock $1, and those whose loads have not moved for $2 seconds.
-- Each takeover doubles that time, so that blocks which are slow for everyone still get done.
SELECT DISTINCT worker FROM blockhaul_claims
WHERE worker <> pg_backend_pid() AND (
    worker NOT IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted
                      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                      AND (classid::int8, objid::int8, objsubid) = ($1::int4, 0, 2))
    OR task = 'load' AND renewed_at < now() - make_interval(secs => $2 * 2 ^ least(takeovers, 10)))
