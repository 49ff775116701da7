"""Containers, validation, labels and time. This package imports only NumPy."""
