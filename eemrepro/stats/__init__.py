"""Statistics on the test errors of the splits.

`summaries` aggregates them, `intervals` gives confidence intervals, `comparisons` compares models
on one data set, and `ranks` compares them across data sets.
"""
