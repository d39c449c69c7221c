-- Blocks $1 up to $2, with as much of each transaction as its trace is held to. One statement, so one snapshot.
SELECT b.number, b.hash AS block_hash, extract(epoch FROM b.timestamp)::int8 AS timestamp, b.transaction_count,
       t.hash, t.type, t.from_address, t.to_address, t.value::text, t.input, t.gas_limit::text,
       t.gas_used, t.status, t.contract_address
-- Citus would not take the bounds into the union, but fetch all blocks.
FROM (SELECT number, hash, timestamp, transaction_count FROM blocks WHERE number >= $1 AND number < $2
      -- Heights that the chain skipped.
      UNION ALL SELECT number, hash, 'epoch', 0 FROM blockhaul_checkpoints WHERE number >= $1 AND number < $2) b
LEFT JOIN (SELECT * FROM transactions WHERE block_number >= $1 AND block_number < $2) t ON t.block_number = b.number
ORDER BY b.number, t.transaction_index
