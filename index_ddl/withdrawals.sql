ALTER TABLE withdrawals ADD PRIMARY KEY (block_number, withdrawal_index);
ALTER TABLE withdrawals ADD FOREIGN KEY (block_number) REFERENCES blocks (number);
