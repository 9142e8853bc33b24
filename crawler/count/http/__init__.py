"""Request building, secrets, and the HTTP client with its transports."""
