"""Verifies zeros and failures with canaries, and detects outages."""
