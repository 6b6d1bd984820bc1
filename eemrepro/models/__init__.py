"""The models that users fit: scikit-learn estimators, table models with their file, baselines."""
