"""The read model: events in, one conversation's view out."""
