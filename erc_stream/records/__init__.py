"""Chunks, segments and events: the one definition that `schemas/` is generated from."""
