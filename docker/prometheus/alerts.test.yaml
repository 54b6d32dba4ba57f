# promtool test rules alerts.test.yaml
# Each case lists every alert that is firing, so a rule that fires when it should not fails here too.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy server is quiet, through a restart and a scanner's calls
    interval: 1m
    input_series:
      - { series: 'up{job="chartside",instance="a"}', values: 1x30 0 1x30 }
      - { series: 'chartside_database_up{instance="a"}', values: 1x60 }
      - { series: 'chartside_hooks_total{tenant="general",status="200"}', values: 0+100x30 _ 0+100x30 }
      - { series: 'chartside_hooks_total{tenant="general",status="412"}', values: 0+1x30 _ 0+1x30 }
      - { series: 'chartside_hooks_total{tenant="general",status="503"}', values: 2x30 _ 0x30 }
      - { series: 'chartside_hooks_total{status="401"}', values: 0+500x60 }
      - { series: 'chartside_unauthenticated_total{cause="no-token"}', values: 0+500x60 }
      - { series: 'chartside_hook_seconds_bucket{tenant="general",le="0.5"}', values: 0+99x30 _ 0+99x30 }
      - { series: 'chartside_hook_seconds_count{tenant="general"}', values: 0+100x30 _ 0+100x30 }
      - { series: 'chartside_incomplete_cards_total{tenant="general"}', values: 0+5x30 _ 0+5x30 }
      - { series: 'chartside_ehr_gaps_total{tenant="general",cause="slow"}', values: 0+5x30 _ 0+5x30 }
      - { series: 'chartside_jobs_longest_wait_seconds{queue="agents"}', values: 40x60 }
      - { series: 'chartside_jobs_failed{queue="agents"}', values: 0x60 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: [] }

  - name: the database goes down, and comes back
    interval: 1m
    input_series:
      - { series: 'up{job="chartside",instance="a"}', values: 1x30 }
      - { series: 'chartside_database_up{instance="a"}', values: 1x9 0x4 1x15 }
      - { series: 'chartside_hooks_total{tenant="general",status="503"}', values: 0x9 10+10x4 50x15 }
    alert_rule_test:
      - alertname: ChartsideDatabaseDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "a cannot use its database, so its hooks get 503." }
    promql_expr_test:
      - expr: &firing count by (alertname, tenant) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="ChartsideDatabaseDown"}', value: 1 }
          - { labels: '{alertname="ChartsideHooksFailing",tenant="general"}', value: 1 }
      - { expr: *firing, eval_time: 21m, exp_samples: [] }

  - name: one server of two goes down, then both
    interval: 1m
    input_series:
      - { series: 'up{job="chartside",instance="a"}', values: 0x20 }
      - { series: 'up{job="chartside",instance="b"}', values: 1x9 0x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 6m, exp_samples: [{ labels: '{alertname="ChartsideServerDown"}', value: 1 }] }
      - { expr: *firing, eval_time: 11m, exp_samples: [{ labels: '{alertname="ChartsideDown"}', value: 1 }] }

  - name: nothing is scraped at all
    promql_expr_test:
      - { expr: *firing, eval_time: 2m, exp_samples: [{ labels: '{alertname="ChartsideDown"}', value: 1 }] }

  - name: each tenant's trouble is named, and a busy healthy tenant does not hide it
    interval: 1m
    input_series:
      - { series: 'up{job="chartside",instance="a"}', values: 1x40 }
      - { series: 'chartside_hooks_total{tenant="busy",status="200"}', values: 0+9000x40 }
      - { series: 'chartside_hooks_total{tenant="limited",status="429"}', values: 0x38 1 1 }
      - { series: 'chartside_hooks_total{tenant="bare",status="200"}', values: 0+8x40 }
      - { series: 'chartside_hooks_total{tenant="bare",status="412"}', values: 0+2x40 }
      - { series: 'chartside_unauthenticated_total{tenant="rekeyed",cause="key"}', values: 0+3x40 }
      - { series: 'chartside_hooks_total{tenant="slow",status="200"}', values: 0+10x40 }
      - { series: 'chartside_hook_seconds_bucket{tenant="slow",le="0.5"}', values: 0+7x40 }
      - { series: 'chartside_hook_seconds_count{tenant="slow"}', values: 0+10x40 }
      - { series: 'chartside_ehr_gaps_total{tenant="slow",cause="slow"}', values: 0+3x40 }
      - { series: 'chartside_incomplete_cards_total{tenant="slow"}', values: 0+3x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="ChartsideHooksRateLimited",tenant="limited"}', value: 1 }
          - { labels: '{alertname="ChartsideHooksRefused",tenant="bare"}', value: 1 }
          - { labels: '{alertname="ChartsideClientRejected",tenant="rekeyed"}', value: 1 }
          - { labels: '{alertname="ChartsideHooksSlow",tenant="slow"}', value: 1 }
          - { labels: '{alertname="ChartsideEhrTrouble",tenant="slow"}', value: 1 }
          - { labels: '{alertname="ChartsideReviewsIncomplete",tenant="slow"}', value: 1 }

  - name: the rules also work when no tenant is named, and two servers report one queue
    interval: 1m
    input_series:
      - { series: 'up{job="chartside",instance="a"}', values: 1x20 }
      - { series: 'chartside_hooks_total{status="200"}', values: 0+10x20 }
      - { series: 'chartside_ehr_gaps_total{cause="denied"}', values: 0+2x20 }
      - { series: 'chartside_failed_checks_total{check="aki"}', values: 0x15 1x4 }
      - { series: 'chartside_jobs_longest_wait_seconds{instance="a",queue="imaging"}', values: 0+60x20 }
      - { series: 'chartside_jobs_longest_wait_seconds{instance="b",queue="imaging"}', values: 0+60x20 }
      - { series: 'chartside_jobs_failed{instance="a",queue="agents"}', values: 1x20 }
      - { series: 'chartside_jobs_failed{instance="b",queue="agents"}', values: 1x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="ChartsideEhrTrouble"}', value: 1 }
          - { labels: '{alertname="ChartsideChecksFailing"}', value: 1 }
          - { labels: '{alertname="ChartsideSlowLaneStuck"}', value: 1 }
          - { labels: '{alertname="ChartsideJobsFailing"}', value: 1 }

  - name: a hospital stops calling, and a clinic closes for the night as it did yesterday
    interval: 5m
    input_series:
      - { series: 'up{job="chartside",instance="a"}', values: 1x330 }
      - { series: 'chartside_hooks_total{tenant="general",status="200"}', values: 0+10x300 3000x30 }
      - { series: 'chartside_hooks_total{tenant="clinic",status="200"}', values: 0x100 0+10x100 1000x130 }
    promql_expr_test:
      - expr: *firing
        eval_time: 27h
        exp_samples: [{ labels: '{alertname="ChartsideNoHooks",tenant="general"}', value: 1 }]
