-- An entry that was cut beside a lost block has no hash at that end. The new entry for [$1, $2) knows it.
UPDATE blockhaul_ledger beside
SET parent_hash = CASE WHEN lower(beside.blocks) = $2 THEN mended.last_hash ELSE beside.parent_hash END,
    last_hash = CASE WHEN upper(beside.blocks) = $1 THEN mended.parent_hash ELSE beside.last_hash END
FROM blockhaul_ledger mended
WHERE mended.blocks = int8range($1, $2)
  AND (lower(beside.blocks) = $2 AND beside.parent_hash = '' OR upper(beside.blocks) = $1 AND beside.last_hash = '')
