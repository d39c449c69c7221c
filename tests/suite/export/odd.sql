CREATE TABLE IF NOT EXISTS totals (total numeric);
CREATE TABLE IF NOT EXISTS odd (
    block_number bigint, dt smallint, "a `b" text, huge numeric(78,0), free numeric, money numeric(26,6), ratio float8,
    flag boolean, seen timestamptz, id uuid, document jsonb, amounts numeric(78,0)[], path integer[], words text[], raw bytea
);
INSERT INTO odd
SELECT * FROM (VALUES
    (1, -32768, E'"é\\\n', 2::numeric ^ 256 - 1, 0.00001230, -99999999999999999999.999999, 0.1::float8,
     true, '2024-02-27 01:02:03.000004Z'::timestamptz, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid, '{"a": [1, "\n"]}'::jsonb,
     ARRAY[-(2::numeric ^ 255), NULL, 10000], ARRAY[0, 1], ARRAY['[', ''], '\x00ff'::bytea),
    (2, 0, '', 0, -10000.5, 0.000001, -1e300, false, '1969-12-31 23:59:59Z', NULL, '[]', '{}', '{}', '{NULL}', ''),
    (45, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)
) AS rows (block_number)
WHERE block_number BETWEEN :first_block AND :last_block;
