"""Networks with one hidden layer, their costs and their training, on NumPy arrays.

Costs
    entropy          The paper's error entropy and its gradient (equations 2 to 5)
    costs            `Cost`, and `COSTS`, the registry of built-in costs
    cost_kernels     The compiled value and gradient of each built-in cost
    custom_costs     Validation of a user's cost function
    cost_files       Loading such a function from a Python file

Networks
    network          Weights, their initialization, and stacks of networks
    propagation      The forward and backward passes

Training
    training         `train_networks`, the training loop
    batches          Mini-batches, and their memory layout
    objective        The costs of a stack on one batch, and the adaptive bandwidth
    optimizers       The paper's adaptive learning rate, and Adam
    early_stopping   The validation score and the stopping rule
    validation       The folds and the metric that callers pass for early stopping
"""
