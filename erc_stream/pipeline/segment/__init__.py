"""The segment stage: chunks in, one segment per utterance out."""
