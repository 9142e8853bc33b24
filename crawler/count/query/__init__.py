"""Templates, the query AST, and its rendering as text."""
