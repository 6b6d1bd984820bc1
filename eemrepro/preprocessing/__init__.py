"""Typed columns to network inputs, fitted on the training rows."""
