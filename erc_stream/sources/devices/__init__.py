"""The microphone and the camera."""
