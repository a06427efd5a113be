"""Text processing that needs no neural model."""
