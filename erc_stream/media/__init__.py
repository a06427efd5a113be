"""Audio and image conversion."""
