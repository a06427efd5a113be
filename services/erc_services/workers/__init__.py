"""The Kafka workers. A record passes through consumer.py, backlog.py, routing.py and commit.py."""
