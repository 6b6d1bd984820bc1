"""The catalogue of named data sets, and the loaders."""
