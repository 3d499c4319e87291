"""Row splits, folds, the out-of-fold loop and scores."""
