"""Generates the Grafana dashboards in grafana/dashboards/: `make dashboards`."""
