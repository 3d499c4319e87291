"""The tree engine: binning, split search, growing, pruning and one flat predictor."""
