global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: paceline
    static_configs:
      - targets: ["gateway:4000"]

  # Down unless the `locust` profile is on. No alert minds that.
  - job_name: locust
    static_configs:
      - targets: ["locust:9646"]
