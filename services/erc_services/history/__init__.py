"""The history: past calls in SQLite or PostgreSQL. Its functions block, and are thread-safe."""
