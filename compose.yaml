# The gateway on its built-in model, with Prometheus and Grafana. docs/deployment.md has the rest.
#
#   docker compose up
#   docker compose --profile locust up --scale locust-worker=4
#   docker compose -f compose.yaml -f deploy/compose/vllm.yaml up
name: paceline

x-service: &service
  restart: unless-stopped
  logging:
    driver: local # rotates, which the default does not

x-paceline: &paceline
  <<: *service
  build:
    context: .
    target: runtime
  init: true

services:
  gateway:
    <<: *paceline
    environment:
      PACELINE_CONFIG: /etc/paceline/paceline.yaml
      PACELINE_URL: http://127.0.0.1:4000 # or `paceline bench` in this container would start a second gateway
      PACELINE_API_KEY:
      HF_TOKEN:
      USE_QWEN_OPENVINO:
    ports: ["127.0.0.1:${GATEWAY_PORT:-4000}:4000"]
    volumes:
      - ./deploy/compose:/etc/paceline:ro
      - models:/models
      - state:/state
      - results:/home/paceline/results
    stop_grace_period: 30s # the gateway gives open requests 25 s

  prometheus:
    <<: *service
    image: prom/prometheus:v3.16.0
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./dashboards/prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"] # BusyBox
      interval: 10s
      start_period: 1m

  grafana:
    <<: *service
    image: grafana/grafana:13.3.1
    environment:
      # Anyone on this machine may look. There is no account, and so no password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/overview.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./dashboards/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./dashboards/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"] # Alpine's BusyBox
      interval: 10s
      start_period: 2m

  locust:
    <<: *paceline
    profiles: [locust]
    entrypoint: [locust]
    command: [--master, "--host=http://gateway:4000", --web-host=0.0.0.0, --web-port=8089, --metrics-port=9646]
    environment:
      PACELINE_API_KEY:
    ports: ["127.0.0.1:${LOCUST_PORT:-8089}:8089"]
    volumes:
      - results:/home/paceline/results
    depends_on:
      gateway: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:8089'); c.request('GET', '/'); exit(c.getresponse().status != 200)"]
      interval: 10s
      start_period: 1m

  locust-worker:
    <<: *paceline
    profiles: [locust]
    entrypoint: [locust]
    command: [--worker, --master-host=locust]
    environment:
      PACELINE_API_KEY:
    depends_on: [locust]
    healthcheck:
      # A worker has no port, so this checks its way to the master. `up --wait` refuses a disabled check.
      test: [CMD, python, -c, "import socket; socket.create_connection(('locust', 5557), 3)"]
      interval: 10s
      start_period: 1m

volumes:
  models:
  metrics:
  results:
  state:
