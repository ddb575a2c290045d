# For `promtool test rules`.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy process, and one that has handed its work over
    interval: 1m
    input_series:
      - { series: 'up{job="stablepipe", instance="a"}', values: 1x300 }
      - { series: 'stablepipe_job_healthy{job="engine.0"}', values: 1 0 1x298 }
      - { series: 'stablepipe_job_halted{job="engine.0"}', values: 0x300 }
      - { series: 'stablepipe_http_responses_total{class="2xx"}', values: 0+99x300 }
      - { series: 'stablepipe_http_responses_total{class="5xx"}', values: 0+1x300 }
      - { series: stablepipe_webhook_unsent_total, values: 0x300 }
      - { series: 'stablepipe_chain_halted{chain="base"}', values: 0x300 }
      - { series: 'stablepipe_chain_lag_seconds{chain="base"}', values: 2x300 }
      - { series: 'stablepipe_input_lag_seconds{job="engine.0"}', values: NaN+0x300 }
      - { series: 'stablepipe_open_exceptions{org="acme", env="live"}', values: NaN+0x300 }
      - { series: 'stablepipe_pool_available{org="acme", chain="base"}', values: 6x300 }
      - { series: 'stablepipe_pool_threshold{org="acme", chain="base"}', values: 5x300 }
      - { series: 'stablepipe_pool_available{org="shared", chain="base"}', values: 0x300 }
      - { series: 'stablepipe_pool_threshold{org="shared", chain="base"}', values: 0x300 }
      - { series: 'stablepipe_webhook_attempts_total{status="succeeded"}', values: 0+90x300 }
      - { series: 'stablepipe_webhook_attempts_total{status="failed"}', values: 0+10x300 }
      - { series: 'stablepipe_webhook_attempts_total{status="dead_letter"}', values: 0x300 }
      - { series: 'stablepipe_commit_seconds_bucket{job="engine.0", le="0.1"}', values: 0+60x300 }
      - { series: 'stablepipe_commit_seconds_bucket{job="engine.0", le="+Inf"}', values: 0+60x300 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[5h])', eval_time: 5h, exp_samples: [] }

  - name: everything goes wrong
    interval: 1m
    input_series:
      - { series: 'up{job="stablepipe", instance="a"}', values: 0x300 }
      - { series: 'stablepipe_job_healthy{job="engine.0"}', values: 0x300 }
      - { series: 'stablepipe_job_halted{job="engine.0"}', values: 1x300 }
      - { series: 'stablepipe_job_healthy{job="engine.1"}', values: 0x300 }
      - { series: 'stablepipe_job_halted{job="engine.1"}', values: 0x300 }
      - { series: 'stablepipe_http_responses_total{class="5xx"}', values: 0+1x300 }
      - { series: stablepipe_webhook_unsent_total, values: 0x300 }
      - { series: 'stablepipe_chain_halted{chain="base"}', values: 1x300 }
      - { series: 'stablepipe_chain_lag_seconds{chain="base"}', values: 0+60x300 }
      - { series: 'stablepipe_input_lag_seconds{job="engine.0"}', values: 45x300 }
      - { series: 'stablepipe_open_exceptions{org="acme", env="live"}', values: 2x300 }
      - { series: 'stablepipe_pool_available{org="acme", chain="base"}', values: 5x300 }
      - { series: 'stablepipe_pool_threshold{org="acme", chain="base"}', values: 5x300 }
      - { series: 'stablepipe_webhook_attempts_total{status="succeeded"}', values: 0+10x300 }
      - { series: 'stablepipe_webhook_attempts_total{status="dead_letter"}', values: 0+10x300 }
      - { series: stablepipe_webhook_gaps_total, values: 0+30x300 }
      - { series: 'stablepipe_commit_seconds_bucket{job="engine.0", le="1"}', values: 0+50x300 }
      - { series: 'stablepipe_commit_seconds_bucket{job="engine.0", le="5"}', values: 0+60x300 }
      - { series: 'stablepipe_commit_seconds_bucket{job="engine.0", le="+Inf"}', values: 0+60x300 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5h
        exp_samples:
          - { labels: '{alertname="StablepipeDown"}', value: 1 }
          - { labels: '{alertname="StablepipeApiErrors"}', value: 1 }
          - { labels: '{alertname="StablepipeJobHalted"}', value: 1 }
          - { labels: '{alertname="StablepipeJobFailing"}', value: 1 }
          - { labels: '{alertname="StablepipeChainHalted"}', value: 1 }
          - { labels: '{alertname="StablepipeChainLag"}', value: 1 }
          - { labels: '{alertname="StablepipeStageLag"}', value: 1 }
          - { labels: '{alertname="StablepipeSlowCommits"}', value: 1 }
          - { labels: '{alertname="StablepipeDeliveriesFailing"}', value: 1 }
          - { labels: '{alertname="StablepipeDeadLetters"}', value: 1 }
          - { labels: '{alertname="StablepipeWebhookGap"}', value: 1 }
          - { labels: '{alertname="StablepipePoolLow"}', value: 1 }
          - { labels: '{alertname="StablepipeOpenExceptions"}', value: 1 }

  - name: one dead letter that was never attempted fires, for an hour
    interval: 1m
    input_series:
      - { series: 'up{job="stablepipe", instance="a"}', values: 1x200 }
      - { series: 'stablepipe_webhook_attempts_total{status="dead_letter"}', values: 0x200 }
      - { series: stablepipe_webhook_unsent_total, values: 0x89 1x110 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 92m
        exp_samples: [{ labels: '{alertname="StablepipeDeadLetters"}', value: 1 }]
      - { expr: ALERTS, eval_time: 155m, exp_samples: [] }

  - name: no target at all
    interval: 1m
    alert_rule_test:
      - alertname: StablepipeDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: stablepipe, severity: critical }
            exp_annotations:
              summary: stablepipe does not answer at any address
              runbook: docs/recovery.md#a-start-is-refused
