ALTER TABLE transactions ADD PRIMARY KEY (block_number, transaction_index);
CREATE INDEX transactions_hash ON transactions (hash);

-- An account's newest transactions.
CREATE INDEX transactions_from ON transactions (from_address, block_number);
CREATE INDEX transactions_to ON transactions (to_address, block_number);

ALTER TABLE transactions ADD FOREIGN KEY (block_number) REFERENCES blocks (number);
