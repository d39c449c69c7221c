-- Also finds a transaction's logs, through its block number.
ALTER TABLE logs ADD PRIMARY KEY (block_number, log_index);

-- An event's or a contract's newest logs.
CREATE INDEX logs_topic0 ON logs (topic0, block_number);
CREATE INDEX logs_address ON logs (address, block_number);

-- Usually the accounts that a log names.
CREATE INDEX logs_topic1 ON logs (topic1) WHERE topic1 IS NOT NULL;
CREATE INDEX logs_topic2 ON logs (topic2) WHERE topic2 IS NOT NULL;

ALTER TABLE logs ADD FOREIGN KEY (block_number) REFERENCES blocks (number);
