"""Configuration for Prometheus and Grafana. It is installed, so that `shoal cluster` finds it."""
