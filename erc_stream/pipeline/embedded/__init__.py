"""The embedded runner: both stages in one process, with in-memory queues and states."""
