"""One module a family. Each has `CASES`, a dict from a case's name to a function that builds it."""
