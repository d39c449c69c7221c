-- Each column's hash, and the beginning of its text, for the rows of block $1 that have the keys $2.
SELECT {key}, ARRAY[{hashes}], ARRAY[{texts}]
FROM {table}
WHERE {block} = $1 AND {key} = ANY ($2)
