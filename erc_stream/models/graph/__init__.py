"""Past-only graph networks over a conversation's turns."""
