"""Convert the streams of phone systems and transcribers to chunks."""
