"""Training the face bundle on FER+."""
