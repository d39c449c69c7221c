-- Not worth waiting for the disk, or for a synchronous replica.
INSERT INTO blockhaul_heartbeat (process, reported_at, phase, head, blocks_per_second, bytes_per_second, eta_seconds)
SELECT pg_backend_pid(), now(), $1, $2, $3, $4, $5 FROM set_config('synchronous_commit', 'off', true)
ON CONFLICT (process) DO UPDATE
SET (reported_at, phase, head, blocks_per_second, bytes_per_second, eta_seconds) = (now(), $1, $2, $3, $4, $5)
