"""Writing to the history: from files, from `serve` and from Kafka."""
