WITH changes AS (DELETE FROM balance_changes WHERE block_number >= :first_block RETURNING *)
UPDATE balances SET balance = balance - total
FROM (SELECT token, holder, sum(change) AS total FROM changes GROUP BY 1, 2) AS undone
WHERE (balances.token, balances.holder) = (undone.token, undone.holder);
