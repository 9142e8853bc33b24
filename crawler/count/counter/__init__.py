"""The map stage: keys in, checked results out, in input order."""
