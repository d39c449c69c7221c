ALTER TABLE blocks ADD PRIMARY KEY (number);
CREATE INDEX blocks_hash ON blocks (hash);
CREATE INDEX blocks_timestamp ON blocks (timestamp);
