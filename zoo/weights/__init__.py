"""Finding and reading published weights."""
