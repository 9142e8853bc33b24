"""Public services and their protocols, one module each."""
