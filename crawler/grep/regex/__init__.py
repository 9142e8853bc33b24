"""Parses patterns into a syntax tree, analyses the tree, and translates it for three regex engines."""
