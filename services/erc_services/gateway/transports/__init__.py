"""HTTP, WebSocket and TCP handlers: authenticate, read messages and pass them to a session."""
