"""Errors, input limits, files and array helpers that every layer uses."""
