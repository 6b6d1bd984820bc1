"""The loop over splits, and its workers. Start at `dataset_experiment`."""
