# Prometheus alerts for the three failures. Tune the thresholds to your traffic.
groups:
  - name: seawall
    rules:
      - alert: CachePenetration
        expr: |
          sum by (cache) (rate(seawall_bloom_rejections_total[5m]) + rate(seawall_absence_hits_total[5m])) > 100
          or
          (
            sum by (cache) (rate(seawall_misses_total[5m])) > 100
            and sum by (cache) (rate(seawall_misses_total[5m])) > sum by (cache) (rate(seawall_hits_total[5m]))
          )
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cache }} is flooded with keys that it doesn't have"
          description: Find the client. If loads rise too, add valid_if or a Bloom filter.

      - alert: CacheBreakdown
        expr: |
          sum by (cache) (rate(seawall_coalesced_total[1m])) > 200
          or sum by (cache) (rate(seawall_refusals_total{reason="waited_too_long"}[1m])) > 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Callers of {{ $labels.cache }} are piling up behind its loads"
          description: A hot key's load is slow. logical_expire or refresh_ahead spares its callers the wait.

      - alert: CacheAvalanche
        expr: |
          sum by (cache) (rate(seawall_loads_total[1m]))
            > 50 + 5 * sum by (cache) (rate(seawall_loads_total[30m] offset 5m))
          or sum by (cache) (rate(seawall_refusals_total{reason="overloaded"}[1m])) > 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.cache }} is loading far more than usual"
          description: Many keys expired together, or Redis lost them. Check jitter and max_loads.

      - alert: CacheBreakerOpen
        expr: max by (cache, breaker) (seawall_breaker_state) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.breaker }} breaker of {{ $labels.cache }} is open"
          description: The backend breaker means that Redis is down, and the function breaker that its loads fail.

      - alert: CacheInvalidationsPending
        expr: sum by (cache) (seawall_pending_invalidations) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Redis lacks invalidations of {{ $labels.cache }}"
          description: Other processes may be serving old values.

      - alert: CacheFilterMissing
        expr: sum by (cache) (rate(seawall_unfiltered_misses_total[1m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cache }} has no Bloom filter in Redis"
          description: It was evicted or cleared, so every key reaches the database. Rebuild it.
