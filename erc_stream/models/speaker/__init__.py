"""Speaker embeddings, for diarization. Inference imports no torch."""
