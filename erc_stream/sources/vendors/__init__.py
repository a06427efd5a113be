"""Parsers for speech vendors' JSON, shared by the gateway and the file readers. They do no I/O."""
