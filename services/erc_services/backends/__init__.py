"""The backends of the gateway and the dashboard: the embedded engine, or Kafka."""
