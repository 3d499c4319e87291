"""Statistics of rows that merge, so that partitions, batches and machines all give the same summary."""
