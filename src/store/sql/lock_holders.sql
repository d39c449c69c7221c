-- Who holds locks on the tables of schema $1, and whether that looks like a vacuum.
SELECT pid, bool_or(mode = 'ShareUpdateExclusiveLock')
FROM pg_locks
JOIN pg_class c ON c.oid = relation
JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = $1 AND granted AND pid IS NOT NULL
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
GROUP BY pid ORDER BY pid
