"""Training of late fusion, which adds voice and face inputs to a text bundle."""
