"""Expansion of each record into a row for each year (`--years`) and each other term (`--cross`)."""
