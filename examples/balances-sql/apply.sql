-- The journal by which blocks are undone.
CREATE TABLE IF NOT EXISTS balance_changes (
    block_number bigint, token bytea, holder bytea, change numeric NOT NULL, PRIMARY KEY (block_number, token, holder)
);
CREATE TABLE IF NOT EXISTS balances (token bytea, holder bytea, balance numeric NOT NULL, PRIMARY KEY (token, holder));

WITH changes AS (
    INSERT INTO balance_changes
    SELECT block_number, token_address, holder, sum(change)
    FROM token_transfers, LATERAL (VALUES (from_address, -amount), (to_address, amount)) AS sides (holder, change)
    WHERE block_number BETWEEN :first_block AND :last_block AND standard = 'erc20'
      -- Tokens are minted from the zero address, and burnt to it.
      AND holder <> '\x0000000000000000000000000000000000000000'
    GROUP BY 1, 2, 3
    RETURNING *
)
INSERT INTO balances SELECT token, holder, sum(change) FROM changes GROUP BY 1, 2
ON CONFLICT (token, holder) DO UPDATE SET balance = balances.balance + excluded.balance;
