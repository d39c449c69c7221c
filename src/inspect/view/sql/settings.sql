-- Leaves nothing to the server's or the role's settings. Those that this server's version lacks drop out in the join.
SELECT pg_catalog.set_config(name, value, false)
FROM (VALUES
    ('search_path', 'pg_catalog'),
    -- Each statement takes its snapshot after its locks, and so sees a table that was just rewritten.
    ('default_transaction_isolation', 'read committed'),
    -- A policy that hides rows becomes an error instead of a wrong answer.
    ('row_security', 'off'),
    ('transaction_timeout', '0'),
    ('lock_timeout', '0'),
    ('idle_session_timeout', '0'),
    ('TimeZone', 'UTC'),
    ('DateStyle', 'ISO'),
    ('IntervalStyle', 'postgres'),
    ('bytea_output', 'hex'),
    ('extra_float_digits', '1'),
    ('quote_all_identifiers', 'off')
) AS wanted (name, value)
JOIN pg_catalog.pg_settings USING (name)
