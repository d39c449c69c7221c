# Test with: promtool test rules grafana/rules/alerts.test.yml
# The scrape job must be named blockhaul. docs/operations.md explains each alert.
groups:
  - name: blockhaul
    rules:
      - alert: BlockhaulDown
        expr: up{job="blockhaul"} == 0 or absent(up{job="blockhaul"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Prometheus cannot scrape blockhaul.
          description: If the process has exited, the end of its log says why. Otherwise check HTTP_ADDR.

      # A crash loop can hide from the other rules: scrapes succeed now and then, and each start resets the stall's clock.
      - alert: BlockhaulRestarting
        expr: changes(process_start_time_seconds{job="blockhaul"}[30m]) > 3
        labels: { severity: critical }
        annotations:
          summary: blockhaul has restarted {{ $value }} times in 30 minutes.
          description: Read the log of the previous run. If that ends without an error, check the memory limit.

      - alert: BlockhaulChainFailed
        expr: blockhaul_phase{phase="failed"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.chain }} has stopped with an error."
          description: The log says why. The chain stays stopped until the process restarts.

      # Index building commits no blocks. After it the last commit is hours old, so half of the ten minutes is in `for`.
      - alert: BlockhaulStalled
        expr: |
          time() - blockhaul_last_commit_timestamp_seconds > 5 * 60
          unless ignoring (phase) blockhaul_phase{phase=~"indexing|done|failed"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.chain }} has stored no block for {{ $value | humanizeDuration }}."
          description: Check that the node answers and its head advances, then the database and its locks.

      # A backfill is far behind too, but it has not just left the tip, and it gains on the head.
      - alert: BlockhaulLagging
        expr: |
          blockhaul_lag_blocks > 64
          and ignoring (phase) blockhaul_phase{phase=~"maintenance|at_tip"} == 1
          and ignoring (phase) (
            max_over_time(blockhaul_phase{phase="at_tip"}[1h]) == 1
            or blockhaul_lag_blocks offset 10m - blockhaul_lag_blocks < 64
          )
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.chain }} is {{ $value | printf "%.0f" }} blocks behind its node.'
          description: The dashboard names the bottleneck.

      # Being throttled is how a rate limit is learned, and a node may announce a block before it can serve it.
      - alert: BlockhaulRpcErrors
        expr: |
          sum without (kind) (rate(blockhaul_rpc_errors_total{kind!~"throttled|missing"}[5m]))
          / rate(blockhaul_rpc_calls_total[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls for {{ $labels.chain }} to {{ $labels.endpoint }} fail."
          description: The dashboard shows the kind of error. Mend the endpoint, or replace it in RPC_URL.

      # At the tip an honest node fails two checks now and then: its receipts trail, or a reorg falls between two calls.
      # The last part catches a failure before the first scrape, which shows as no increase.
      - alert: BlockhaulVerificationFailed
        expr: |
          increase(blockhaul_verification_failures_total{check!~"completeness|receipt_identity"}[15m]) > 0
          or increase(blockhaul_verification_failures_total[15m]) > 20
          or (
            blockhaul_verification_failures_total{check!~"completeness|receipt_identity"} > 0
            and on (job, instance) time() - process_start_time_seconds < 15 * 60
          )
        labels: { severity: warning }
        annotations:
          summary: A node's answer for {{ $labels.chain }} failed the {{ $labels.check }} check.
          description: blockhaul fetches the block again. If this recurs, replace the endpoint that the log names.

      # The gauge keeps its value until the next reorg, so it counts only while the counter has just moved.
      - alert: BlockhaulDeepReorg
        expr: |
          max_over_time((blockhaul_last_reorg_depth_blocks and increase(blockhaul_reorgs_total[5m]) > 0)[10m:]) >= 10
        labels: { severity: warning }
        annotations:
          summary: A reorg replaced {{ $value }} blocks of {{ $labels.chain }}.
          description: The tables follow the new chain. Redo whatever was derived from the blocks in blockhaul_reorgs.
