-- The settings that hold back a sync with $1 writers, or put its data at risk. Any role may run this.
SELECT name, current_setting(name), suggested, context = 'postmaster', reason
FROM (VALUES
    ('fsync', 'on',
     NOT current_setting('fsync')::boolean,
     'Without it a power cut can corrupt the database, and these figures are better than a safe server''s.'),

    ('max_wal_size', '8GB',
     pg_size_bytes(current_setting('max_wal_size')) < pg_size_bytes('4GB'),
     'A load fills this quickly and forces checkpoints, after each of which changed index pages are logged whole again.'),

    ('checkpoint_timeout', '30min',
     current_setting('checkpoint_timeout')::interval < '15min',
     'Fewer checkpoints write the same index pages less often; recovery from a crash takes longer in return.'),

    ('shared_buffers', 'a quarter of the memory, at least 512MB',
     pg_size_bytes(current_setting('shared_buffers')) < pg_size_bytes('512MB'),
     'Maintenance mode inserts all over the indexes of hashes and addresses, and slows once they outgrow this.'),

    ('maintenance_work_mem', '256MB',
     greatest(pg_size_bytes(current_setting('maintenance_work_mem')),
              pg_size_bytes(current_setting('shared_buffers')) / $1::int) < pg_size_bytes('256MB'),
     'An index build sorts on disk what does not fit. Each writer may use this much at once.'),

    ('max_locks_per_transaction', '1024',
     current_setting('max_locks_per_transaction')::int < 1024,
     'A query locks every partition and index it may read, so on a long chain a few at once exhaust the lock table.'),

    ('wal_level', 'minimal, with max_wal_senders = 0',
     current_setting('wal_level') = 'replica' AND current_setting('archive_mode') = 'off'
         AND NOT EXISTS (SELECT FROM pg_replication_slots) AND NOT EXISTS (SELECT FROM pg_stat_replication),
     'Index builds then skip the WAL. It rules out replicas, base backups and archiving; no replica or archive is in use now.')
) AS rules (name, suggested, applies, reason)
JOIN pg_settings USING (name)
WHERE applies
ORDER BY name
