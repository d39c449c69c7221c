-- The statements that drop the foreign keys of the tables $1, and those that add them again.
SELECT coalesce(string_agg(format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::regclass, conname), ''), ''),
       coalesce(string_agg(format('ALTER TABLE %s ADD CONSTRAINT %I %s;',
                                  conrelid::regclass, conname, pg_get_constraintdef(oid)), ''), '')
FROM pg_constraint
WHERE conrelid = ANY ($1::text[]::regclass[]) AND contype = 'f' AND conparentid = 0
