# Each trouble raises its own alert, and a healthy database raises none.
rule_files: [../../../../examples/projects/alerts.yml]
tests:
  - interval: 30s
    input_series:
      - { series: 'seawall_database_lag_seconds{database="silent"}', values: 0+30x40 }
      - { series: 'seawall_database_max_lag_seconds{database="silent"}', values: 2+0x40 }
      - { series: 'seawall_database_statements_total{database="unwatched",followed="none"}', values: 0+30x40 }
      - { series: 'seawall_database_resets_total{database="restless"}', values: 0+1x40 }
      - { series: 'seawall_database_lag_seconds{database="healthy"}', values: 0.05+0x40 }
      - { series: 'seawall_database_max_lag_seconds{database="healthy"}', values: 2+0x40 }
      - { series: 'seawall_database_statements_total{database="healthy",followed="rows"}', values: 0+300x40 }
      - { series: 'seawall_database_resets_total{database="healthy"}', values: 0+0x20 1+0x20 }
    promql_expr_test:
      - expr: count by (alertname, database) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DatabaseNotHeard",database="silent"}', value: 1 }
          - { labels: '{alertname="StatementNotFollowed",database="unwatched"}', value: 1 }
          - { labels: '{alertname="DatabaseResets",database="restless"}', value: 1 }
