# Alert rules for Chartside. docs/deploy/observe.md says what to do about each.
# They expect the scrape job to be named "chartside". Test changes with: promtool test rules alerts.test.yaml

groups:
  - name: chartside-no-cards # clinicians get nothing, and their EHR may not tell them
    rules:
      - alert: ChartsideDown
        expr: (max by (job) (up{job="chartside"}) == 0) or absent(up{job="chartside"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No Chartside server answers, so no clinician gets a card.

      - alert: ChartsideDatabaseDown
        expr: chartside_database_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use its database, so its hooks get 503."

      - alert: ChartsideHooksFailing
        expr: sum by (tenant) (increase(chartside_hooks_total{status=~"5.."}[5m])) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Hooks got 503. The database may be down or its disk full.

      - alert: ChartsideHooksRateLimited
        expr: sum by (tenant) (increase(chartside_hooks_total{status="429"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Hooks got 429, and showed no card. Check the tenant's traffic and its rate_limits.

      - alert: ChartsideHooksRefused
        expr: >
          sum by (tenant) (rate(chartside_hooks_total{status=~"400|412|413"}[10m]))
          / sum by (tenant) (rate(chartside_hooks_total{status!="401"}[10m])) > 0.1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Over a tenth of hooks are malformed, too large or without the patient's data.

      - alert: ChartsideClientRejected
        # A call with no token, or from no known issuer, is any passing scanner's.
        expr: >
          sum by (tenant, cause)
          (rate(chartside_unauthenticated_total{cause!~"no-token|not-a-jwt|issuer"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Calls keep getting 401 ({{ $labels.cause }}). Run chartside doctor."

  - name: chartside-worse-cards # clinicians get cards, but late or with parts missing
    rules:
      - alert: ChartsideServerDown
        expr: up{job="chartside"} == 0 and on (job) max by (job) (up) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Other servers do."

      - alert: ChartsideHooksSlow
        expr: >
          sum by (tenant) (rate(chartside_hook_seconds_bucket{le="0.5"}[10m]))
          / sum by (tenant) (rate(chartside_hook_seconds_count[10m])) < 0.95
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of hooks take more than 500 ms, and an EHR may not wait for them.

      - alert: ChartsideChecksFailing
        expr: sum by (check) (increase(chartside_failed_checks_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The check {{ $labels.check }} was not done. The log says where it broke; if not, its queue is full or stuck."

      - alert: ChartsideEhrTrouble
        expr: >
          sum by (tenant, cause) (rate(chartside_ehr_gaps_total{cause=~"slow|unreachable|denied|error"}[10m]))
          / on (tenant) group_left sum by (tenant) (rate(chartside_hooks_total{status="200"}[10m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The EHR left part of the chart out of over a tenth of hooks ({{ $labels.cause }})."

      - alert: ChartsideReviewsIncomplete
        expr: >
          sum by (tenant) (rate(chartside_incomplete_cards_total[30m]))
          / sum by (tenant) (rate(chartside_hooks_total{status="200"}[30m])) > 0.25
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Over a quarter of hooks get the incomplete card.

      - alert: ChartsideNoHooks
        expr: >
          sum by (tenant) (increase(chartside_hooks_total{status="200"}[1h])) == 0
          and sum by (tenant) (increase(chartside_hooks_total{status="200"}[1h] offset 1d)) > 20
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: No hook has been answered for an hour that was busy yesterday. The EHR may have stopped calling.

      # Every server reports the same queues, so these take the largest and never the sum.
      - alert: ChartsideSlowLaneStuck
        expr: max by (queue) (chartside_jobs_longest_wait_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Jobs have waited over five minutes in the {{ $labels.queue }} queue. Check its workers."

      - alert: ChartsideJobsFailing
        expr: max by (queue) (chartside_jobs_failed) > 0
        labels: { severity: warning }
        annotations:
          summary: "A job in the {{ $labels.queue }} queue failed for good in the past hour."
