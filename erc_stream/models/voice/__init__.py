"""Speech emotion classification."""
