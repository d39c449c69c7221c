-- One digest for each group of the rows in blocks $1 up to $2. A sum ignores the order of the rows, and unlike XOR
-- it does not let two copies of a row cancel out.
SELECT {group}, count(*), sum(('x' || encode(substr({hash}, 1, 8), 'hex'))::bit(64)::int8)::text
FROM {table}
WHERE {block} >= $1 AND {block} < $2
GROUP BY 1
