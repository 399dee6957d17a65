# promtool test rules dashboards/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a gateway that stops answering, and Locust being off
    interval: 1m
    input_series:
      - {series: 'up{job="paceline", instance="gateway:4000"}', values: 1 1 0x5}
      - {series: 'up{job="locust", instance="locust:9646"}', values: 0x7}
    alert_rule_test:
      - {alertname: PacelineGatewayDown, eval_time: 2m}
      - alertname: PacelineGatewayDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: paceline, instance: "gateway:4000"}
            exp_annotations: {summary: "The gateway at gateway:4000 does not answer Prometheus."}

  - name: backends that crash, load slowly, blink, or are optional
    interval: 1m
    input_series:
      - {series: 'paceline_backend_info{backend="crashes", optional="false"}', values: 1x60}
      - {series: 'paceline_backend_up{backend="crashes"}', values: 1x4 0x55}
      - {series: 'paceline_backend_info{backend="loads", optional="false"}', values: 1x60}
      - {series: 'paceline_backend_up{backend="loads"}', values: 0x25 1x34}
      - {series: 'paceline_backend_info{backend="never", optional="false"}', values: 1x60}
      - {series: 'paceline_backend_up{backend="never"}', values: 0x60}
      - {series: 'paceline_backend_info{backend="blinks", optional="false"}', values: 1x60}
      - {series: 'paceline_backend_up{backend="blinks"}', values: 1x5 0 0 1x52}
      - {series: 'paceline_backend_info{backend="laptop", optional="true"}', values: 1x60}
      - {series: 'paceline_backend_up{backend="laptop"}', values: 1 0x59}
    alert_rule_test:
      - {alertname: PacelineBackendDown, eval_time: 6m}
      - alertname: PacelineBackendDown
        eval_time: 7m
        exp_alerts:
          - &crashes
            exp_labels: {severity: warning, backend: crashes}
            exp_annotations: {summary: "Backend crashes is down. `paceline status` says why."}
      - {alertname: PacelineBackendDown, eval_time: 25m, exp_alerts: [*crashes]}
      - alertname: PacelineBackendDown
        eval_time: 60m
        exp_alerts:
          - *crashes
          - exp_labels: {severity: warning, backend: never}
            exp_annotations: {summary: "Backend never is down. `paceline status` says why."}

  - name: an engine that keeps failing to start, and one that crashed once
    interval: 1m
    input_series:
      - {series: 'paceline_backend_info{backend="broken", optional="false"}', values: 1x20}
      - {series: 'paceline_backend_starts_total{backend="broken", outcome="failed"}', values: 0x15 1 2 3 3 3}
      - {series: 'paceline_backend_crashes_total{backend="broken"}', values: 0x20}
      - {series: 'paceline_backend_info{backend="unlucky", optional="false"}', values: 1x20}
      - {series: 'paceline_backend_starts_total{backend="unlucky", outcome="failed"}', values: 0x20}
      - {series: 'paceline_backend_crashes_total{backend="unlucky"}', values: 0x15 1x4}
    alert_rule_test:
      - alertname: PacelineEngineFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, backend: broken}
            exp_annotations: {summary: "The engine of broken keeps failing. The gateway's log has its last lines."}

  - name: a model is down when its last target is, unless all are optional or still loading
    interval: 1m
    input_series:
      - {series: 'paceline_backend_info{backend="gpu", optional="false"}', values: 1x10}
      - {series: 'paceline_backend_up{backend="gpu"}', values: 1 0x9}
      - {series: 'paceline_backend_info{backend="loads", optional="false"}', values: 1x10}
      - {series: 'paceline_backend_up{backend="loads"}', values: 0x10}
      - {series: 'paceline_backend_info{backend="laptop", optional="true"}', values: 1x10}
      - {series: 'paceline_backend_up{backend="laptop"}', values: 1x4 0x5}
      - {series: 'paceline_target_up{model="m", backend="gpu"}', values: 1 0x9}
      - {series: 'paceline_target_up{model="m", backend="laptop"}', values: 1x4 0x5}
      - {series: 'paceline_target_up{model="hobby", backend="laptop"}', values: 1x4 0x5}
      - {series: 'paceline_target_up{model="large", backend="loads"}', values: 0x10}
    alert_rule_test:
      - {alertname: PacelineModelDown, eval_time: 4m}
      - alertname: PacelineModelDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, model: m}
            exp_annotations: {summary: No target of m is up.}

  - name: only live requests that fail on a required backend make an error rate
    interval: 1m
    input_series:
      - &gpu {series: 'paceline_backend_info{backend="gpu", optional="false"}', values: 1x90}
      - &laptop {series: 'paceline_backend_info{backend="laptop", optional="true"}', values: 1x90}
      - {series: 'paceline_requests_total{model="m", backend="gpu", source="live", outcome="ok"}', values: 0+90x10}
      - {series: 'paceline_requests_total{model="m", backend="gpu", source="live", outcome="backend_error"}', values: 0+10x10}
      - {series: 'paceline_requests_total{model="m", backend="gpu", source="bench", outcome="ok"}', values: 0+9000x10}
      - {series: 'paceline_requests_total{model="fine", backend="gpu", source="live", outcome="ok"}', values: 0+96x10}
      - {series: 'paceline_requests_total{model="fine", backend="gpu", source="live", outcome="backend_error"}', values: 0+4x10}
      - {series: 'paceline_requests_total{model="fine", backend="gpu", source="live", outcome="client_error"}', values: 0+99x10}
      - {series: 'paceline_requests_total{model="fine", backend="gpu", source="bench", outcome="backend_error"}', values: 0+99x10}
      - {series: 'paceline_requests_total{model="fine", backend="laptop", source="live", outcome="backend_error"}', values: 0+99x10}
      - {series: 'paceline_requests_total{model="rare", backend="gpu", source="live", outcome="backend_error"}', values: 0x5 1x4}
    alert_rule_test:
      - alertname: PacelineErrorRate
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, model: m}
            exp_annotations: {summary: 10% of requests for m fail on their backend.}

  - name: the objective burns when both the hour and the last minutes miss it
    interval: 1m
    input_series:
      - *gpu
      - *laptop
      # Half are late for an hour, and then none.
      - {series: 'gen_ai_server_time_to_first_token_seconds_bucket{model="m", backend="gpu", source="live", le="2.0"}', values: 0+50x60 3100+100x29}
      - {series: 'gen_ai_server_time_to_first_token_seconds_bucket{model="m", backend="gpu", source="live", le="+Inf"}', values: 0+100x90}
      # All are late, but only for ten minutes.
      - {series: 'gen_ai_server_time_to_first_token_seconds_bucket{model="spike", backend="gpu", source="live", le="2.0"}', values: 0+100x50 5000x9 5100+100x29}
      - {series: 'gen_ai_server_time_to_first_token_seconds_bucket{model="spike", backend="gpu", source="live", le="+Inf"}', values: 0+100x90}
      - {series: 'gen_ai_server_time_to_first_token_seconds_bucket{model="benched", backend="gpu", source="bench", le="2.0"}', values: 0x90}
      - {series: 'gen_ai_server_time_to_first_token_seconds_bucket{model="benched", backend="gpu", source="bench", le="+Inf"}', values: 0+100x90}
      - {series: 'gen_ai_server_time_to_first_token_seconds_bucket{model="hobby", backend="laptop", source="live", le="2.0"}', values: 0x90}
      - {series: 'gen_ai_server_time_to_first_token_seconds_bucket{model="hobby", backend="laptop", source="live", le="+Inf"}', values: 0+100x90}
      - {series: 'gen_ai_server_time_to_first_token_seconds_bucket{model="rare", backend="gpu", source="live", le="2.0"}', values: 0x90}
      - {series: 'gen_ai_server_time_to_first_token_seconds_bucket{model="rare", backend="gpu", source="live", le="+Inf"}', values: 0+1x90}
    alert_rule_test:
      - alertname: PacelineFirstTokenObjectiveBurning
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations: {summary: 50% of first tokens from m missed the objective in the last hour.}
      - {alertname: PacelineFirstTokenObjectiveBurning, eval_time: 66m}

  - name: the queue is saturated when live requests wait long or find no room
    interval: 1m
    input_series:
      - *gpu
      - *laptop
      - {series: 'paceline_queue_wait_seconds_bucket{model="waits", backend="gpu", source="live", le="5.0"}', values: 0+80x10}
      - {series: 'paceline_queue_wait_seconds_bucket{model="waits", backend="gpu", source="live", le="60.0"}', values: 0+100x10}
      - {series: 'paceline_queue_wait_seconds_bucket{model="waits", backend="gpu", source="live", le="+Inf"}', values: 0+100x10}
      - {series: 'paceline_queue_wait_seconds_bucket{model="fine", backend="gpu", source="live", le="5.0"}', values: 0+95x10}
      - {series: 'paceline_queue_wait_seconds_bucket{model="fine", backend="gpu", source="live", le="60.0"}', values: 0+100x10}
      - {series: 'paceline_queue_wait_seconds_bucket{model="fine", backend="gpu", source="live", le="+Inf"}', values: 0+100x10}
      - {series: 'paceline_queue_wait_seconds_bucket{model="fine", backend="gpu", source="bench", le="60.0"}', values: 0+100x10}
      - {series: 'paceline_queue_wait_seconds_bucket{model="fine", backend="gpu", source="bench", le="+Inf"}', values: 0+100x10}
      - {series: 'paceline_queue_wait_seconds_bucket{model="fine", backend="laptop", source="live", le="60.0"}', values: 0+100x10}
      - {series: 'paceline_queue_wait_seconds_bucket{model="fine", backend="laptop", source="live", le="+Inf"}', values: 0+100x10}
      - {series: 'paceline_target_up{model="full", backend="gpu"}', values: 1x10}
      - {series: 'paceline_target_up{model="fine", backend="gpu"}', values: 1x10}
      - {series: 'paceline_target_up{model="hobby", backend="laptop"}', values: 1x10}
      - {series: 'paceline_refusals_total{model="full", source="live", reason="queue_full"}', values: 0+5x10}
      - {series: 'paceline_refusals_total{model="fine", source="bench", reason="queue_full"}', values: 0+5x10}
      - {series: 'paceline_refusals_total{model="fine", source="live", reason="deadline_exceeded"}', values: 0+5x10}
      - {series: 'paceline_refusals_total{model="hobby", source="live", reason="queue_full"}', values: 0+5x10}
    alert_rule_test:
      - {alertname: PacelineQueueSaturated, eval_time: 5m}
      - alertname: PacelineQueueSaturated
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, model: waits}
            exp_annotations: {summary: "Requests for waits wait over 5 s in the gateway's queue, or find no room in it."}
          - exp_labels: {severity: warning, model: full}
            exp_annotations: {summary: "Requests for full wait over 5 s in the gateway's queue, or find no room in it."}
