-- Of the derived table $1, registered as $3: whether it has a primary key, whether `blocks` can be referred to, whether
-- its foreign key $2 is validated (NULL if it has none), and whether it has been finished before.
SELECT EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1::text::regclass AND contype = 'p'),
       EXISTS (SELECT FROM pg_constraint WHERE conrelid = 'blocks'::regclass AND contype = 'p' AND conkey = '{1}'),
       (SELECT convalidated FROM pg_constraint WHERE conrelid = $1::text::regclass AND conname = $2),
       (SELECT is_indexed FROM blockhaul_tables WHERE name = $3)
