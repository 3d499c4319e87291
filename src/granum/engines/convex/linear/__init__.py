"""Linear models: their losses, a Newton solver, Pegasos and transduction."""
