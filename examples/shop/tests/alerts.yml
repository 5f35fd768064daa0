# Each failure raises its own alert, and a healthy cache raises none.
rule_files: [../alerts.yml]
tests:
  - interval: 30s
    input_series:
      - { series: 'seawall_bloom_rejections_total{cache="scanned"}', values: 0+30000x80 }
      - { series: 'seawall_absence_hits_total{cache="scanned"}', values: 0+0x80 }
      - { series: 'seawall_coalesced_total{cache="hot"}', values: 0+30000x80 }
      - { series: 'seawall_loads_total{cache="cold"}', values: 0+30x72 2190+30000x8 }
      - { series: 'seawall_loads_total{cache="healthy"}', values: 0+6000x80 }
      - { series: 'seawall_misses_total{cache="healthy"}', values: 0+6000x80 }
      - { series: 'seawall_hits_total{cache="healthy",tier="local"}', values: 0+600000x80 }
    promql_expr_test:
      - expr: count by (alertname, cache) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="CachePenetration",cache="scanned"}', value: 1 }
          - { labels: '{alertname="CacheBreakdown",cache="hot"}', value: 1 }
          - { labels: '{alertname="CacheAvalanche",cache="cold"}', value: 1 }
