# For `promtool test rules`: server a is in trouble, and server b is well.
rule_files: [../../deploy/prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="kiln", instance="a"}', values: 0x30}
      - {series: 'up{job="kiln", instance="b"}', values: 1x30}
      - {series: 'kiln_failures_total{instance="a", code="assembler_crashed"}', values: 0+1x30}
      - {series: 'kiln_failures_total{instance="b", code="invalid_input"}', values: 0+9x30}
      - {series: 'kiln_jobs_queued{instance="a"}', values: 500x30}
      - {series: 'kiln_jobs_queued{instance="b"}', values: 5x30}
      - {series: 'kiln_workers{instance="a"}', values: 4x30}
      - {series: 'kiln_workers{instance="b"}', values: 4x30}
      - {series: 'kiln_fleet_alone{instance="a"}', values: 1x30}
      - {series: 'kiln_fleet_alone{instance="b"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KilnDown", instance="a"}', value: 1}
          - {labels: '{alertname="KilnFailing", instance="a"}', value: 1}
          - {labels: '{alertname="KilnSaturated", instance="a"}', value: 1}
          - {labels: '{alertname="KilnValkeyLost", instance="a"}', value: 1}
