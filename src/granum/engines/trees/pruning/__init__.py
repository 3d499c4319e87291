"""Ways to cut a grown tree back. Each takes a `Grown` and gives a smaller one."""
