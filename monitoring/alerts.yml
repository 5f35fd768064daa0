# Prometheus alerts on Seawall's metrics. Tune the thresholds to your traffic.
groups:
  - name: seawall-correctness
    rules:
      # `increase` can't see a mismatch that came before its series' first scrape.
      - alert: CacheAuditMismatch
        expr: |
          sum by (job, cache) (increase(seawall_audit_mismatches_total[15m])) > 0
          or sum by (job, cache) (
            seawall_audit_mismatches_total unless last_over_time(seawall_audit_mismatches_total[1h] offset 15m)
          ) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.cache }} has served a value that its function no longer returns"
          description: >-
            The audit has mended that key, but not the cause. Its error in the log lists the entry's
            dependencies. Find the write that doesn't invalidate them, or the argument that the key lacks.
            If the function reads a clock, give it audit = false.

      - alert: CacheInvalidationsPending
        expr: sum by (job, cache) (seawall_pending_invalidations) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Redis lacks invalidations of {{ $labels.cache }}"
          description: >-
            Other processes may be serving old values. Bring Redis back, and they are sent. If a process
            crashes before that, clear the cache.

      - alert: CacheKeyClashes
        expr: sum by (job, cache) (rate(seawall_key_clashes_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Different calls of {{ $labels.cache }} share a key"
          description: >-
            Write key = … with all that decides the result, or give each function a cache of its own.

  - name: seawall-origin
    rules:
      - alert: CachePenetration
        expr: |
          sum by (job, cache) (rate(seawall_bloom_rejections_total[5m]) + rate(seawall_absence_hits_total[5m])) > 100
          or
          (
            sum by (job, cache) (rate(seawall_misses_total[5m])) > 100
            and sum by (job, cache) (rate(seawall_misses_total[5m])) > sum by (job, cache) (rate(seawall_hits_total[5m]))
          )
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cache }} is flooded with keys that it doesn't have"
          description: Find the client. If loads rise too, add valid_if or a Bloom filter.

      - alert: CacheBreakdown
        expr: |
          sum by (job, cache) (rate(seawall_coalesced_total[1m])) > 200
          or sum by (job, cache) (rate(seawall_refusals_total{reason="waited_too_long"}[1m])) > 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Callers of {{ $labels.cache }} are piling up behind its loads"
          description: A hot key's load is slow. Use logical_expire or refresh_ahead to spare its callers the wait.

      - alert: CacheAvalanche
        expr: |
          sum by (job, cache) (rate(seawall_loads_total[1m]))
            > 50 + 5 * sum by (job, cache) (rate(seawall_loads_total[30m] offset 5m))
          or sum by (job, cache) (rate(seawall_refusals_total{reason="overloaded"}[1m])) > 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.cache }} is loading far more than usual"
          description: Many keys expired together, or Redis lost them. Check jitter and max_loads.

      - alert: CacheLoadsFailing
        expr: |
          sum by (job, cache) (rate(seawall_load_failures_total[5m]))
            > 0.1 * sum by (job, cache) (rate(seawall_loads_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "More than a tenth of the loads of {{ $labels.cache }} fail"
          description: >-
            Callers get errors or stale values. Check its origin. If the errors are answers, such as
            "not found", tell them apart with failure_if.

      - alert: CacheBreakerOpen
        expr: max by (job, cache, breaker) (seawall_breaker_state) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.breaker }} breaker of {{ $labels.cache }} is open"
          description: >-
            For the backend breaker, check Redis and watch the database's load. For the function breaker,
            check the origin. The log has the cause, and the breaker closes by itself.

      - alert: CacheFilterMissing
        expr: sum by (job, cache) (rate(seawall_unfiltered_misses_total[1m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cache }} has no Bloom filter in Redis"
          description: It was evicted, cleared or never built, so every key reaches the database. Call rebuild_bloom.

      - alert: CacheFilterLost
        expr: max by (job, cache) (increase(seawall_lost_filters_total[1h])) > 2
        labels: { severity: warning }
        annotations:
          summary: "The Bloom filter of {{ $labels.cache }} keeps vanishing from Redis"
          description: Check Redis for evictions and restarts, and look for code that clears the cache.

  - name: seawall-waste
    rules:
      - alert: CacheBudgetFull
        expr: |
          sum by (job, instance) (rate(seawall_evictions_total[5m])) > 1
          and on (job, instance) seawall_budget_used_bytes > 0.9 * seawall_budget_max_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The caches of {{ $labels.instance }} have filled their memory budget, and evict"
          description: >-
            Ask profile() what more room would give each. Raise SEAWALL_MAX_BYTES, or bound a large cache
            that gains little with max_bytes.

      - alert: CacheStoresFenced
        expr: |
          sum by (job, cache) (rate(seawall_fenced_stores_total[5m]))
            > 1 + 0.5 * sum by (job, cache) (rate(seawall_loads_total[5m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Invalidations overtake most loads of {{ $labels.cache }}"
          description: >-
            Its keys, or ones that they depend on, are written as often as they load. Stop caching it, or
            call the busy dependency inside untracked.

      - alert: CacheBypassed
        expr: sum by (job, cache, cause) (rate(seawall_bypasses_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cache }} keeps meeting a {{ $labels.cause }} that it can't store"
          description: >-
            It is too large or can't be encoded, and the log says which. Use hash_key for a long key, and
            split a large value.

      - alert: CacheDecodeFailures
        expr: sum by (job, cache) (rate(seawall_decode_failures_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cache }} can't read its entries in Redis"
          description: Two shapes of its value share a key. Raise its version.

      - alert: CacheDependencyOverflow
        expr: sum by (job, cache) (rate(seawall_dependency_overflows_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Values of {{ $labels.cache }} have too many dependencies, so they last only a second"
          description: Make its cached calls inside untracked, and depend on one tag in their place.

      - alert: CacheReloadsLeftToCallers
        expr: sum by (job, cache) (rate(seawall_reloads_left_to_callers_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cache }} can't reload in the background, so its callers wait"
          description: >-
            The log has the cause. If its body, key or tags read a task-local, register that with
            Config::task_local.

  - name: seawall-redis
    rules:
      - alert: CacheBackendErrors
        expr: sum by (job, instance) (rate(seawall_backend_errors_total[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Calls from {{ $labels.instance }} to Redis keep failing"
          description: Check Redis's latency and memory. If it is only far away, raise Config::timeout.

      - alert: CacheInvalidationsDelayed
        expr: sum by (job, cache) (rate(seawall_queued_invalidations_total[5m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Invalidations of {{ $labels.cache }} keep reaching Redis late"
          description: Check Redis's errors. If it has none, look for writes that a timeout cancels.

      - alert: CacheForcedClears
        expr: max by (job, cache) (increase(seawall_forced_clears_total[30m])) > 2
        labels: { severity: warning }
        annotations:
          summary: "Seawall keeps clearing {{ $labels.cache }} in place of single invalidations"
          description: >-
            Check whether Redis takes invalidations. If it does, two programs give the key's arguments
            different names or types, so spell them alike.

      # Each cache repeats its process's count.
      - alert: CacheSubscriptionFailing
        expr: max by (job, instance) (increase(seawall_subscription_failures_total[15m])) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps losing Redis's notices, and its local copies with them"
          description: >-
            The log has the cause. Check the user's right to channels, Redis's client-output-buffer-limit
            and any proxy's idle timeout.

  - name: seawall-database
    rules:
      - alert: DatabaseNotHeard
        expr: seawall_database_lag_seconds > seawall_database_max_lag_seconds
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The changes of {{ $labels.database }} can't be read, so every call loads"
          description: Read the cause in the log of {{ $labels.instance }}, and watch the database's load.

      - alert: DatabasePollsFailing
        expr: max by (job, database) (increase(seawall_database_failed_polls_total[5m])) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Polls of {{ $labels.database }} keep failing, so its writes take effect late"
          description: Check the database's load and its limit on connections.

      - alert: StatementNotFollowed
        expr: sum by (job, database) (rate(seawall_database_statements_total{followed="none"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Some values from {{ $labels.database }} last only a second, and may be that old"
          description: Search the log for "a statement is not followed", which names the fix.

      - alert: DatabaseResets
        expr: max by (job, database) (increase(seawall_database_resets_total[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "Every entry from {{ $labels.database }} is ended again and again"
          description: Find out why the server restarts, or what keeps changing a view, a function or an enum.
