"""The HTTP server that the gateway and the dashboard share: listening, authentication and limits."""
