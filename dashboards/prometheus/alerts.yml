# Every rule counts only `source="live"` traffic, and only backends that are not `optional`.
groups:
  - name: paceline
    rules:
      - record: backend:paceline_required:info
        expr: max by (backend) (paceline_backend_info{optional="false"})

      # A new backend has 30 minutes to download and load its model, unless it has been up already.
      - record: backend:paceline_expected_up:info
        expr: |
          backend:paceline_required:info
          and on (backend) (max_over_time(paceline_backend_up[30m]) == 1 or paceline_backend_up offset 30m)

      - record: model_le:paceline_first_tokens:increase5m
        expr: |
          sum by (model, le) (
            increase(gen_ai_server_time_to_first_token_seconds_bucket{source="live", le=~"2.0|\\+Inf"}[5m])
            and on (backend) backend:paceline_required:info
          )

      - alert: PacelineGatewayDown
        expr: up{job="paceline"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The gateway at {{ $labels.instance }} does not answer Prometheus.

      - alert: PacelineBackendDown
        expr: min by (backend) (paceline_backend_up) == 0 and on (backend) backend:paceline_expected_up:info
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Backend {{ $labels.backend }} is down. `paceline status` says why.

      # Such a backend is up again after each back-off, so that a request can try it.
      - alert: PacelineEngineFailing
        expr: |
          sum by (backend) (increase(paceline_backend_starts_total{outcome="failed"}[15m]))
          + sum by (backend) (increase(paceline_backend_crashes_total[15m])) >= 2
          and on (backend) backend:paceline_required:info
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The engine of {{ $labels.backend }} keeps failing. The gateway's log has its last lines.

      - alert: PacelineModelDown
        expr: |
          max by (model) (paceline_target_up) == 0
          and on (model) (paceline_target_up and on (backend) backend:paceline_expected_up:info)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No target of {{ $labels.model }} is up.

      - alert: PacelineErrorRate
        expr: |
          (
            sum by (model) (
              increase(paceline_requests_total{source="live", outcome="backend_error"}[5m])
              and on (backend) backend:paceline_required:info
            ) >= 3
          )
          / sum by (model) (
            increase(paceline_requests_total{source="live", outcome=~"ok|backend_error"}[5m])
            and on (backend) backend:paceline_required:info
          ) > 0.05
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests for {{ $labels.model }} fail on their backend."

      # The objective: 95% of first tokens within 2 s. Missing 30% spends its budget six times too fast.
      # The hour shows that it matters, and the five minutes that it still goes on.
      - alert: PacelineFirstTokenObjectiveBurning
        expr: |
          1 - sum by (model) (sum_over_time(model_le:paceline_first_tokens:increase5m{le!="+Inf"}[1h]))
            / sum by (model) (sum_over_time(model_le:paceline_first_tokens:increase5m{le="+Inf"}[1h])) > 6 * 0.05
          and
          1 - sum by (model) (model_le:paceline_first_tokens:increase5m{le!="+Inf"})
            / sum by (model) (model_le:paceline_first_tokens:increase5m{le="+Inf"} >= 10) > 6 * 0.05
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of first tokens from {{ $labels.model }} missed the objective in the last hour."

      # The queue's length would count a benchmark's requests, so this looks at what became of the live ones.
      - alert: PacelineQueueSaturated
        expr: |
          histogram_quantile(0.9, sum by (model, le) (
            rate(paceline_queue_wait_seconds_bucket{source="live"}[5m]) and on (backend) backend:paceline_required:info
          )) > 5
          or (
            sum by (model) (rate(paceline_refusals_total{source="live", reason=~"queue_full|queue_timeout"}[5m])) > 0
            and on (model) (paceline_target_up and on (backend) backend:paceline_required:info)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests for {{ $labels.model }} wait over 5 s in the gateway's queue, or find no room in it.
