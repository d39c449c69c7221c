-- The first table of a partition that is gone, or detached though sealed, and the statement that makes a new one.
-- $1: the schema. $2: the parent tables.
SELECT leaf, format('CREATE TABLE %s PARTITION OF %I.%I FOR VALUES FROM (%s) TO (%s);',
                    leaf, $1::text, parent, lower(blocks), upper(blocks))
FROM blockhaul_partitions
CROSS JOIN unnest($2::text[]) AS parent
CROSS JOIN format('%I.%I', $1::text, parent || '_' || lower(blocks)) AS leaf
LEFT JOIN pg_class ON oid = to_regclass(leaf)
WHERE oid IS NULL OR state = 'sealed' AND NOT relispartition
ORDER BY blocks LIMIT 1
