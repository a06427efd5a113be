"""Training of the voice emotion bundle."""
