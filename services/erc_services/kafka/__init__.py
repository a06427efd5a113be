"""Kafka clients: cluster configuration, topics, serialization, publishing and consuming."""
