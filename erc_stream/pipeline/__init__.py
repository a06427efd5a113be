"""The segment and analyse stages, and the embedded runner."""
