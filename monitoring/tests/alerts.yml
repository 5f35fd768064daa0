# Each trouble raises its own alert, and what is healthy raises none.
rule_files: [../alerts.yml]
tests:
  - name: caches
    interval: 30s
    input_series:
      - { series: 'seawall_audit_mismatches_total{cache="wrong"}', values: 0+0x70 1+0x10 }
      - { series: 'seawall_audit_mismatches_total{cache="wrong_from_the_start"}', values: _x70 1+0x10 }
      - { series: 'seawall_pending_invalidations{cache="unsent"}', values: 3+0x80 }
      - { series: 'seawall_key_clashes_total{cache="clashing"}', values: 0+1x80 }
      - { series: 'seawall_bloom_rejections_total{cache="scanned"}', values: 0+30000x80 }
      - { series: 'seawall_absence_hits_total{cache="scanned"}', values: 0+0x80 }
      - { series: 'seawall_misses_total{cache="missing"}', values: 0+30000x80 }
      - { series: 'seawall_hits_total{cache="missing",tier="local"}', values: 0+30x80 }
      - { series: 'seawall_coalesced_total{cache="hot"}', values: 0+30000x80 }
      - { series: 'seawall_refusals_total{cache="slow",reason="waited_too_long"}', values: 0+60x80 }
      - { series: 'seawall_loads_total{cache="cold"}', values: 0+30x72 2190+30000x8 }
      - { series: 'seawall_refusals_total{cache="crowded",reason="overloaded"}', values: 0+60x80 }
      - { series: 'seawall_loads_total{cache="failing"}', values: 0+30x80 }
      - { series: 'seawall_load_failures_total{cache="failing"}', values: 0+6x80 }
      - { series: 'seawall_breaker_state{cache="broken",breaker="function"}', values: 2+0x80 }
      - { series: 'seawall_unfiltered_misses_total{cache="unfiltered"}', values: 0+1x80 }
      - { series: 'seawall_lost_filters_total{cache="forgotten"}', values: 0+0x20 1+0x20 2+0x20 3+0x20 }
      - { series: 'seawall_loads_total{cache="written"}', values: 0+300x80 }
      - { series: 'seawall_fenced_stores_total{cache="written"}', values: 0+270x80 }
      - { series: 'seawall_bypasses_total{cache="large",cause="value"}', values: 0+1x80 }
      - { series: 'seawall_decode_failures_total{cache="reshaped"}', values: 0+1x80 }
      - { series: 'seawall_dependency_overflows_total{cache="wide"}', values: 0+1x80 }
      - { series: 'seawall_reloads_left_to_callers_total{cache="foreground"}', values: 0+1x80 }
      - { series: 'seawall_queued_invalidations_total{cache="late"}', values: 0+30x80 }
      - { series: 'seawall_forced_clears_total{cache="cleared"}', values: 0+1x80 }
      - { series: 'seawall_loads_total{cache="healthy"}', values: 0+6000x80 }
      - { series: 'seawall_misses_total{cache="healthy"}', values: 0+6000x80 }
      - { series: 'seawall_hits_total{cache="healthy",tier="local"}', values: 0+600000x80 }
      - { series: 'seawall_load_failures_total{cache="healthy"}', values: 0+6x80 }
      - { series: 'seawall_fenced_stores_total{cache="healthy"}', values: 0+60x80 }
      - { series: 'seawall_audit_mismatches_total{cache="healthy"}', values: 0+0x80 }
      - { series: 'seawall_audit_mismatches_total{cache="mended"}', values: 0+0x10 1+0x70 }
      - { series: 'seawall_audit_mismatches_total{cache="new"}', values: _x70 0+0x10 }
      - { series: 'seawall_pending_invalidations{cache="healthy"}', values: 0+0x78 3+0x2 }
      - { series: 'seawall_breaker_state{cache="healthy",breaker="function"}', values: 0+0x80 }
      - { series: 'seawall_key_clashes_total{cache="healthy"}', values: 0+0x70 1+0x10 }
      - { series: 'seawall_unfiltered_misses_total{cache="healthy"}', values: 0+0x70 1+0x10 }
      - { series: 'seawall_lost_filters_total{cache="healthy"}', values: 0+0x70 1+0x10 }
      - { series: 'seawall_decode_failures_total{cache="healthy"}', values: 0+0x70 1+0x10 }
      - { series: 'seawall_dependency_overflows_total{cache="healthy"}', values: 0+0x70 1+0x10 }
      - { series: 'seawall_reloads_left_to_callers_total{cache="healthy"}', values: 0+0x70 1+0x10 }
      - { series: 'seawall_queued_invalidations_total{cache="healthy"}', values: 0+0x70 1+0x10 }
      - { series: 'seawall_forced_clears_total{cache="healthy"}', values: 0+0x70 1+0x10 }
      - { series: 'seawall_bypasses_total{cache="healthy",cause="key"}', values: 0+0x70 1+0x10 }
    promql_expr_test:
      - expr: count by (alertname, cache) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="CacheAuditMismatch",cache="wrong"}', value: 1 }
          - { labels: '{alertname="CacheAuditMismatch",cache="wrong_from_the_start"}', value: 1 }
          - { labels: '{alertname="CacheInvalidationsPending",cache="unsent"}', value: 1 }
          - { labels: '{alertname="CacheKeyClashes",cache="clashing"}', value: 1 }
          - { labels: '{alertname="CachePenetration",cache="scanned"}', value: 1 }
          - { labels: '{alertname="CachePenetration",cache="missing"}', value: 1 }
          - { labels: '{alertname="CacheBreakdown",cache="hot"}', value: 1 }
          - { labels: '{alertname="CacheBreakdown",cache="slow"}', value: 1 }
          - { labels: '{alertname="CacheAvalanche",cache="cold"}', value: 1 }
          - { labels: '{alertname="CacheAvalanche",cache="crowded"}', value: 1 }
          - { labels: '{alertname="CacheLoadsFailing",cache="failing"}', value: 1 }
          - { labels: '{alertname="CacheBreakerOpen",cache="broken"}', value: 1 }
          - { labels: '{alertname="CacheFilterMissing",cache="unfiltered"}', value: 1 }
          - { labels: '{alertname="CacheFilterLost",cache="forgotten"}', value: 1 }
          - { labels: '{alertname="CacheStoresFenced",cache="written"}', value: 1 }
          - { labels: '{alertname="CacheBypassed",cache="large"}', value: 1 }
          - { labels: '{alertname="CacheDecodeFailures",cache="reshaped"}', value: 1 }
          - { labels: '{alertname="CacheDependencyOverflow",cache="wide"}', value: 1 }
          - { labels: '{alertname="CacheReloadsLeftToCallers",cache="foreground"}', value: 1 }
          - { labels: '{alertname="CacheInvalidationsDelayed",cache="late"}', value: 1 }
          - { labels: '{alertname="CacheForcedClears",cache="cleared"}', value: 1 }

  - name: processes
    interval: 30s
    input_series:
      - { series: 'seawall_budget_max_bytes{instance="full"}', values: 100+0x80 }
      - { series: 'seawall_budget_used_bytes{instance="full"}', values: 99+0x80 }
      - { series: 'seawall_evictions_total{instance="full",cache="a"}', values: 0+300x80 }
      - { series: 'seawall_budget_max_bytes{instance="full_but_still"}', values: 100+0x80 }
      - { series: 'seawall_budget_used_bytes{instance="full_but_still"}', values: 99+0x80 }
      - { series: 'seawall_evictions_total{instance="full_but_still",cache="a"}', values: 500+0x80 }
      - { series: 'seawall_budget_max_bytes{instance="at_a_capacity"}', values: 100+0x80 }
      - { series: 'seawall_budget_used_bytes{instance="at_a_capacity"}', values: 40+0x80 }
      - { series: 'seawall_evictions_total{instance="at_a_capacity",cache="a"}', values: 0+300x80 }
      - { series: 'seawall_backend_errors_total{instance="far",cache="a"}', values: 0+30x80 }
      - { series: 'seawall_subscription_failures_total{instance="deaf",cache="a"}', values: 0+1x80 }
      - { series: 'seawall_backend_errors_total{instance="healthy",cache="a"}', values: 0+0x70 1+0x10 }
      - { series: 'seawall_subscription_failures_total{instance="healthy",cache="a"}', values: 0+0x70 2+0x10 }
      - { series: 'seawall_subscription_failures_total{instance="healthy",cache="b"}', values: 0+0x70 2+0x10 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="CacheBudgetFull",instance="full"}', value: 1 }
          - { labels: '{alertname="CacheBackendErrors",instance="far"}', value: 1 }
          - { labels: '{alertname="CacheSubscriptionFailing",instance="deaf"}', value: 1 }

  - name: databases
    interval: 30s
    input_series:
      - { series: 'seawall_database_lag_seconds{database="silent"}', values: 0+30x80 }
      - { series: 'seawall_database_max_lag_seconds{database="silent"}', values: 2+0x80 }
      - { series: 'seawall_database_failed_polls_total{database="flaky"}', values: 0+3x80 }
      - { series: 'seawall_database_statements_total{database="unwatched",followed="none"}', values: 0+30x80 }
      - { series: 'seawall_database_resets_total{database="restless"}', values: 0+1x80 }
      - { series: 'seawall_database_lag_seconds{database="healthy"}', values: 0.05+0x80 }
      - { series: 'seawall_database_max_lag_seconds{database="healthy"}', values: 2+0x80 }
      - { series: 'seawall_database_failed_polls_total{database="healthy"}', values: 0+0x70 1+0x10 }
      - { series: 'seawall_database_statements_total{database="healthy",followed="rows"}', values: 0+300x80 }
      - { series: 'seawall_database_resets_total{database="healthy"}', values: 0+0x70 1+0x10 }
    promql_expr_test:
      - expr: count by (alertname, database) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="DatabaseNotHeard",database="silent"}', value: 1 }
          - { labels: '{alertname="DatabasePollsFailing",database="flaky"}', value: 1 }
          - { labels: '{alertname="StatementNotFollowed",database="unwatched"}', value: 1 }
          - { labels: '{alertname="DatabaseResets",database="restless"}', value: 1 }
