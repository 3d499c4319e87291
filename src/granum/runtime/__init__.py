"""What every engine runs on: compiled kernels, vectors, threads, seeds and progress."""
