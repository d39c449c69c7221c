-- Citus passes on SET LOCAL alone, and with it the whole text that it came in. So each runs by itself, and the passing
-- on ends before anything else can run.
DO $forward$
DECLARE
    name text;
BEGIN
    PERFORM set_config('citus.propagate_set_commands', 'local', true);
    FOREACH name IN ARRAY ARRAY[
        'statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout', 'lock_timeout', 'jit',
        'row_security', 'default_toast_compression', 'maintenance_work_mem', 'max_parallel_maintenance_workers'
    ] LOOP
        CONTINUE WHEN current_setting(name, true) IS NULL;
        EXECUTE format('SET LOCAL %I = %L', name, current_setting(name));
    END LOOP;
    PERFORM set_config('citus.propagate_set_commands', 'none', true);
END $forward$;
