"""Everything that depends on the kind of target, and the metrics and splitters.

`base.Task` is the interface, which `classification`, `regression` and `soft_labels` implement.
Model selection is in `selection`, and the calibrators are in `calibration`.
"""
