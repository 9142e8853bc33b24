"""Compare two result files of `run`, term by term."""
