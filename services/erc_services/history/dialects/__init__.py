"""What differs between SQLite and PostgreSQL: connections, locks, the full-text index and compaction."""
