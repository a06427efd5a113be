"""Audio and video files."""
