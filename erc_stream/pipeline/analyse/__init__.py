"""The analyse stage: segments in, events out."""
