"""Face detection and facial expression classification."""
