"""Options that several commands share, as option groups (see `groups.py`) and single annotated types."""
