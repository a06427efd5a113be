"""Assemble live transcription results into text chunks."""
