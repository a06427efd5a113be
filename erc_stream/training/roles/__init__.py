"""Training the role classifier."""
