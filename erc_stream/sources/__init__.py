"""Sources of chunks: recordings, transcripts and capture devices."""
