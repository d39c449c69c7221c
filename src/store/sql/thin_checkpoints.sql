-- Far below the tip, a fork need only be placed roughly.
DELETE FROM blockhaul_checkpoints
WHERE number < (SELECT max(number) - 10000 FROM blockhaul_checkpoints) AND number % 1000 <> 0
  AND hash <> parent_hash  -- the only record of a skipped height
