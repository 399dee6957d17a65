apiVersion: 1
providers:
  - name: paceline
    type: file
    folder: Paceline
    options:
      path: /etc/grafana/dashboards
