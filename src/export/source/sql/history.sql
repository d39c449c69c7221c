-- The last unwind, if there was any, and when the schema was created. A dump or a replica keeps both.
SELECT id, lower(blocks), upper(blocks), (extract(epoch FROM created) * 1000000)::int8
FROM (SELECT min(applied_at) AS created FROM blockhaul_migrations) AS schema
LEFT JOIN (SELECT * FROM blockhaul_unwinds WHERE NOT isempty(blocks) ORDER BY id DESC LIMIT 1) AS last ON true
