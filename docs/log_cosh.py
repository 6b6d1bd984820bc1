import numpy as np


def log_cosh(outputs, targets):
    """Both arrays have shape (rows, outputs), with values from -1 to 1."""
    errors = targets - outputs
    value = np.log(np.cosh(errors)).sum() / len(errors)
    gradient = -np.tanh(errors) / len(errors)  # of the value, by the outputs
    return value, gradient
