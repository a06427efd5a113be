"""Training the speaker embedding model."""
