# Prometheus alerts for a followed database. They need Seawall's feature `metrics`.
groups:
  - name: seawall-database
    rules:
      - alert: DatabaseNotHeard
        expr: seawall_database_lag_seconds > seawall_database_max_lag_seconds
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The changes of {{ $labels.database }} can't be read, so every call loads"
          description: The log of that process has the cause.

      - alert: StatementNotFollowed
        expr: sum by (database) (rate(seawall_database_statements_total{followed="none"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Some values from {{ $labels.database }} last only a second, and may be that old"
          description: Search the log for "a statement is not followed", which names the fix.

      - alert: DatabaseResets
        expr: max by (database) (increase(seawall_database_resets_total[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "Every entry from {{ $labels.database }} is ended again and again"
          description: The server restarts, or something keeps changing a view, a function or an enum.
