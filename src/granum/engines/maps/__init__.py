"""Self-organising maps: units on a lattice that learn online or in batches. Rows find them as in k-means."""
