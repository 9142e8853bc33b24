"""Decides how many requests may be in flight, and how often one may start. See docs/pacing.md."""
