"""The fitting pipeline, from a list of candidates to a `Predictor`. Start at `pipeline`."""
