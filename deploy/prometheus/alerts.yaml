# For a scrape job named kiln.
groups:
  - name: kiln
    rules:
      - alert: KilnDown
        expr: up{job="kiln"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, so its clients compile elsewhere."
      - alert: KilnFailing
        expr: >
          sum by (instance, code) (increase(kiln_failures_total{code=~
          "internal|out_of_memory|no_assembler|assembler_crashed|assembler_timeout|assembler_memory"
          }[15m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails requests with {{ $labels.code }}: see its log."
      - alert: KilnSaturated
        expr: kiln_jobs_queued > 10 * kiln_workers
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a standing queue: add workers or servers."
      - alert: KilnSlowHits
        expr: >
          histogram_quantile(0.99,
          sum by (instance, le) (rate(kiln_stage_seconds_bucket{stage="hit"}[10m]))) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is slow to answer hits: leave a core free for its loop."
      - alert: KilnCacheUnhealthy
        expr: kiln_cache_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot store results: its disk is full, locked or read-only."
      - alert: KilnCacheDamaged
        expr: increase(kiln_damaged_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found damaged entries: run kiln verify, and check the disk."
      - alert: KilnCacheTooSmall
        expr: >
          rate(kiln_evictions_total[1h]) > 0
          and rate(kiln_misses_total[1h]) > rate(kiln_hits_total[1h])
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} evicts and mostly misses: raise --cache-size."
      - alert: KilnValkeyLost
        expr: kiln_fleet_alone == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost Valkey, so it shares nothing and misses removals."
      - alert: KilnFleetValuesRefused
        expr: increase(kiln_fleet_refused_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found unsigned values in Valkey: check who can write to it."
      - alert: KilnTokensRefused
        expr: increase(kiln_failures_total{code="unauthenticated"}[15m]) > 100
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses many tokens: look for a stale one, or guessing."
