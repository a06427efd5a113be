"""Transcript files. One module a format yields rows, and `source` converts rows to chunks."""
