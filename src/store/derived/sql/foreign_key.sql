-- Whether the foreign key $2 of table $1 is validated, or NULL if it has none. No row if `blocks` has no key to refer to.
SELECT (SELECT convalidated FROM pg_constraint WHERE conrelid = $1::text::regclass AND conname = $2)
FROM pg_constraint WHERE conrelid = 'blocks'::regclass AND contype = 'p' AND conkey = '{1}'
