"""Extract the count from an HTTP response, or the reason that it has none. No module here does I/O."""
