"""Decides what to request and when a result is final. Nothing here does I/O or reads a clock."""
