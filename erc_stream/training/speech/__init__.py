"""Training the adapter that lets Whisper encode only the speech, with no padding to 30 s."""
