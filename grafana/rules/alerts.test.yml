# One sample a minute. Each test lists every alert that fires, so that it also proves the others silent.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a cold start raises nothing through fast sync, two hours of indexing and an hour of catching up
    interval: 1m
    input_series:
      - &up { series: 'up{job="blockhaul"}', values: 1x300 }
      - { series: 'process_start_time_seconds{job="blockhaul"}', values: 0x300 }
      - { series: 'blockhaul_phase{phase="fast_sync"}', values: 1x59 0x240 }
      - { series: 'blockhaul_phase{phase="indexing"}', values: 0x59 1x119 0x120 }
      - { series: 'blockhaul_phase{phase="maintenance"}', values: 0x179 1x59 0x60 }
      - { series: 'blockhaul_phase{phase="at_tip"}', values: 0x239 1x60 }
      - { series: blockhaul_lag_blocks, values: 60000-1000x59 0+10x119 1200-20x59 0x60 }
      # The first commit after the indexes takes three minutes.
      - { series: blockhaul_last_commit_timestamp_seconds, values: 0+60x59 3600x122 10980+60x117 }
    promql_expr_test:
      - expr: &ever count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        eval_time: 5h
        exp_samples: []

  - name: a long backfill in maintenance mode raises nothing while it gains on the head
    interval: 1m
    input_series:
      - *up
      - { series: 'blockhaul_phase{phase="maintenance"}', values: 1x120 }
      - { series: 'blockhaul_phase{phase="at_tip"}', values: 0x120 }
      - { series: blockhaul_lag_blocks, values: 20000000-100x120 }
      - { series: blockhaul_last_commit_timestamp_seconds, values: 0+60x120 }
    promql_expr_test:
      - { expr: *ever, eval_time: 2h, exp_samples: [] }

  - name: a process is down after five minutes without a scrape, and not for a restart
    interval: 1m
    input_series:
      - { series: 'up{job="blockhaul"}', values: 1 0 0 1x6 0x10 }
    promql_expr_test:
      - { expr: *ever, eval_time: 14m, exp_samples: [] }
      - expr: &now count by (alertname, chain) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="BlockhaulDown"}', value: 1 }]

  - name: a process that has vanished from service discovery is down
    interval: 1m
    input_series:
      - { series: 'up{job="blockhaul"}', values: 1x4 stale }
    promql_expr_test:
      - { expr: *now, eval_time: 10m, exp_samples: [{ labels: '{alertname="BlockhaulDown"}', value: 1 }] }

  - name: a crash loop is noticed though every scrape succeeds
    interval: 1m
    input_series:
      - *up
      - { series: 'process_start_time_seconds{job="blockhaul"}', values: 0x4 300x4 600x4 900x4 1200x40 }
    promql_expr_test:
      - { expr: *ever, eval_time: 19m, exp_samples: [] }
      - { expr: *now, eval_time: 20m, exp_samples: [{ labels: '{alertname="BlockhaulRestarting"}', value: 1 }] }
      - { expr: *now, eval_time: 40m, exp_samples: [] }

  - name: a failed chain raises one alert, and a finished one none
    interval: 1m
    input_series:
      - *up
      - { series: 'blockhaul_phase{chain="gnosis", phase="failed"}', values: 1x60 }
      - { series: 'blockhaul_phase{chain="mainnet", phase="failed"}', values: 0x60 }
      - { series: 'blockhaul_phase{chain="mainnet", phase="done"}', values: 1x60 }
      - { series: 'blockhaul_last_commit_timestamp_seconds{chain="gnosis"}', values: 0x60 }
      - { series: 'blockhaul_last_commit_timestamp_seconds{chain="mainnet"}', values: 0x60 }
      - { series: 'blockhaul_lag_blocks{chain="gnosis"}', values: 100+10x60 }
    promql_expr_test:
      - expr: *now
        eval_time: 1h
        exp_samples: [{ labels: '{alertname="BlockhaulChainFailed", chain="gnosis"}', value: 1 }]

  - name: ten minutes without a commit are a stall in fast sync, behind a frozen node and without a database
    interval: 1m
    input_series:
      - *up
      - { series: 'blockhaul_phase{chain="base", phase="fast_sync"}', values: 1x20 }
      - { series: 'blockhaul_phase{chain="gnosis", phase="at_tip"}', values: 1x20 }
      - { series: 'blockhaul_phase{chain="mainnet", phase="reconnecting"}', values: 1x20 }
      - { series: 'blockhaul_phase{chain="sepolia", phase="indexing"}', values: 1x20 }
      - { series: 'blockhaul_last_commit_timestamp_seconds{chain="base"}', values: 0x14 900+60x5 }
      - { series: 'blockhaul_last_commit_timestamp_seconds{chain="gnosis"}', values: 0x20 }
      - { series: 'blockhaul_last_commit_timestamp_seconds{chain="mainnet"}', values: 0x14 900+60x5 }
      - { series: 'blockhaul_last_commit_timestamp_seconds{chain="sepolia"}', values: 0x20 }
    promql_expr_test:
      - { expr: *ever, eval_time: 10m, exp_samples: [] }
      - { expr: *ever, eval_time: 11m, exp_samples: [{ labels: '{alertname="BlockhaulStalled"}', value: 3 }] }
    alert_rule_test:
      - alertname: BlockhaulStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: { chain: gnosis, severity: critical }
            exp_annotations:
              summary: gnosis has stored no block for 15m 0s.
              description: Check that the node answers and its head advances, then the database and its locks.

  - name: a chain lags if it stays off the tip for 15 minutes or never gains on the head, and not for a short burst
    interval: 1m
    input_series:
      - *up
      - { series: 'blockhaul_phase{chain="base", phase="maintenance"}', values: 1x40 }
      - { series: 'blockhaul_lag_blocks{chain="base"}', values: 2000000+10x40 }
      - { series: 'blockhaul_phase{chain="gnosis", phase="at_tip"}', values: 1x9 0x30 }
      - { series: 'blockhaul_phase{chain="gnosis", phase="maintenance"}', values: 0x9 1x30 }
      - { series: 'blockhaul_lag_blocks{chain="gnosis"}', values: 0x9 5000-100x30 }
      - { series: 'blockhaul_phase{chain="mainnet", phase="at_tip"}', values: 1x9 0x9 1x20 }
      - { series: 'blockhaul_phase{chain="mainnet", phase="maintenance"}', values: 0x9 1x9 0x20 }
      - { series: 'blockhaul_lag_blocks{chain="mainnet"}', values: 0x9 500x9 0x20 }
    promql_expr_test:
      - { expr: *ever, eval_time: 24m, exp_samples: [] }
      - { expr: *ever, eval_time: 40m, exp_samples: [{ labels: '{alertname="BlockhaulLagging"}', value: 2 }] }
    alert_rule_test:
      - alertname: BlockhaulLagging
        eval_time: 25m
        exp_alerts:
          - exp_labels: { chain: base, severity: warning }
            exp_annotations:
              summary: base is 2000250 blocks behind its node.
              description: The dashboard names the bottleneck.
          - exp_labels: { chain: gnosis, severity: warning }
            exp_annotations:
              summary: gnosis is 3500 blocks behind its node.
              description: The dashboard names the bottleneck.

  - name: an endpoint's errors count together, apart from throttling, missing blocks and a short outage
    interval: 1m
    input_series:
      - *up
      - { series: 'blockhaul_rpc_calls_total{chain="base", endpoint="bad"}', values: 0+600x30 }
      - { series: 'blockhaul_rpc_errors_total{chain="base", endpoint="bad", kind="timed_out"}', values: 0+45x30 }
      - { series: 'blockhaul_rpc_errors_total{chain="base", endpoint="bad", kind="unavailable"}', values: 0+45x30 }
      - { series: 'blockhaul_rpc_calls_total{chain="base", endpoint="good"}', values: 0+600x30 }
      - { series: 'blockhaul_rpc_errors_total{chain="base", endpoint="good", kind="throttled"}', values: 0+120x30 }
      - { series: 'blockhaul_rpc_errors_total{chain="base", endpoint="good", kind="missing"}', values: 0+120x30 }
      - { series: 'blockhaul_rpc_errors_total{chain="base", endpoint="good", kind="unavailable"}', values: 0x9 300 600x19 }
      - { series: 'blockhaul_rpc_calls_total{chain="base", endpoint="idle"}', values: 0x30 }
      - { series: 'blockhaul_rpc_errors_total{chain="base", endpoint="idle", kind="denied"}', values: 0x30 }
    promql_expr_test:
      - { expr: *ever, eval_time: 30m, exp_samples: [{ labels: '{alertname="BlockhaulRpcErrors"}', value: 1 }] }
    alert_rule_test:
      - alertname: BlockhaulRpcErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: { chain: base, endpoint: bad, severity: warning }
            exp_annotations:
              summary: 15% of the calls for base to bad fail.
              description: The dashboard shows the kind of error. Mend the endpoint, or replace it in RPC_URL.

  - name: one failed check raises an alert for 15 minutes, even if it came before the first scrape
    interval: 1m
    input_series:
      - *up
      - { series: process_start_time_seconds, values: 0x60 }
      - { series: 'blockhaul_verification_failures_total{chain="base", check="block_hash"}', values: 1x60 }
      - { series: 'blockhaul_verification_failures_total{chain="gnosis", check="block_hash"}', values: 0x29 1x30 }
    promql_expr_test:
      - expr: *now
        eval_time: 1m
        exp_samples: [{ labels: '{alertname="BlockhaulVerificationFailed", chain="base"}', value: 1 }]
      - expr: *now
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="BlockhaulVerificationFailed", chain="gnosis"}', value: 1 }]
      - { expr: *now, eval_time: 46m, exp_samples: [] }

  - name: receipts that trail or belong to another fork raise an alert only when they keep coming
    interval: 1m
    input_series:
      - *up
      - { series: process_start_time_seconds, values: 0x30 }
      - { series: 'blockhaul_verification_failures_total{chain="base", check="completeness"}', values: 0+2x30 }
      - { series: 'blockhaul_verification_failures_total{chain="gnosis", check="completeness"}', values: 0x9 5x20 }
      - { series: 'blockhaul_verification_failures_total{chain="gnosis", check="receipt_identity"}', values: 1x19 2x10 }
    promql_expr_test:
      - expr: *ever
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="BlockhaulVerificationFailed"}', value: 1 }]
      - expr: *now
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="BlockhaulVerificationFailed", chain="base"}', value: 1 }]

  - name: a deep reorg raises an alert that ends, and that shallow ones neither raise, cut short nor revive
    interval: 1m
    input_series:
      - *up
      - { series: 'blockhaul_reorgs_total{chain="gnosis"}', values: 0x9 1 2x28 3x20 }
      - { series: 'blockhaul_last_reorg_depth_blocks{chain="gnosis"}', values: 0x9 12 1x49 }
      - { series: 'blockhaul_reorgs_total{chain="mainnet"}', values: 0x9 1x29 2x20 }
      - { series: 'blockhaul_last_reorg_depth_blocks{chain="mainnet"}', values: 0x9 10x29 1x20 }
      - { series: 'blockhaul_reorgs_total{chain="polygon"}', values: 0+1x60 }
      - { series: 'blockhaul_last_reorg_depth_blocks{chain="polygon"}', values: 9x60 }
    promql_expr_test:
      - expr: *now
        eval_time: 18m
        exp_samples:
          - { labels: '{alertname="BlockhaulDeepReorg", chain="gnosis"}', value: 1 }
          - { labels: '{alertname="BlockhaulDeepReorg", chain="mainnet"}', value: 1 }
      - { expr: *now, eval_time: 30m, exp_samples: [] }
      - { expr: *now, eval_time: 41m, exp_samples: [] }
