"""The `granum` command."""
