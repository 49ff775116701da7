"""Fitting of the closed-form ensemble."""
