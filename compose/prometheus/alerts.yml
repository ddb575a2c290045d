# A gauge is NaN in a process that has handed its work over, and NaN passes none of these comparisons.
groups:
  - name: stablepipe
    rules:
      - alert: StablepipeDown
        expr: up{job="stablepipe"} == 0 or absent(up{job="stablepipe"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "stablepipe does not answer at {{ or $labels.instance \"any address\" }}"
          runbook: docs/recovery.md#a-start-is-refused

      - alert: StablepipeJobHalted
        expr: stablepipe_job_halted == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has halted, and stays down until a restart"
          runbook: docs/recovery.md#runbook

      - alert: StablepipeJobFailing
        expr: stablepipe_job_healthy == 0 unless stablepipe_job_halted == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} keeps failing"
          runbook: docs/recovery.md#runbook

      - alert: StablepipeChainHalted
        expr: stablepipe_chain_halted == 1
        labels: { severity: critical }
        annotations:
          summary: "A final block of {{ $labels.chain }} was replaced"
          runbook: docs/operations.md#halts

      - alert: StablepipeChainLag
        expr: stablepipe_chain_lag_seconds > 180
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The last block read on {{ $labels.chain }} is {{ $value | humanizeDuration }} old"
          runbook: docs/operations.md#doctor

      - alert: StablepipeApiErrors
        expr: >-
          sum(rate(stablepipe_http_responses_total{class="5xx"}[5m]))
          / sum(rate(stablepipe_http_responses_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of API requests fail"
          runbook: docs/recovery.md#runbook

      - alert: StablepipeStageLag
        expr: stablepipe_input_lag_seconds > 30
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} is {{ $value | humanizeDuration }} behind its input"
          runbook: docs/recovery.md#scale-out

      - alert: StablepipeSlowCommits
        expr: histogram_quantile(0.99, sum by (job, le) (rate(stablepipe_commit_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Commits of {{ $labels.job }} take over a second"
          runbook: docs/recovery.md#runbook

      - alert: StablepipeDeliveriesFailing
        expr: >-
          sum(rate(stablepipe_webhook_attempts_total{status!="succeeded"}[10m]))
          / sum(rate(stablepipe_webhook_attempts_total[10m])) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of webhook attempts fail"
          runbook: docs/webhooks.md#load-and-outages

      - alert: StablepipeDeadLetters
        expr: >-
          sum(increase(stablepipe_webhook_attempts_total{status="dead_letter"}[1h]))
          + sum(increase(stablepipe_webhook_unsent_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: A webhook was given up in the last hour
          runbook: docs/webhooks.md#replay

      - alert: StablepipeWebhookGap
        expr: increase(stablepipe_webhook_gaps_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: The store has lost an event, and an endpoint waits for it
          runbook: docs/recovery.md#runbook

      - alert: StablepipePoolLow
        expr: stablepipe_pool_available <= (stablepipe_pool_threshold > 0)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.org }} has {{ $value }} addresses left on {{ $labels.chain }}"
          runbook: docs/operations.md#addresses

      - alert: StablepipeOpenExceptions
        expr: max by (org, env) (stablepipe_open_exceptions > 0)
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.org }} has {{ $value }} open exceptions in {{ $labels.env }}"
          runbook: docs/operations.md#exceptions-and-refunds
