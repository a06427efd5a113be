"""Conversation state in Redis."""
