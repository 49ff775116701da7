"""The scikit-learn estimators: parameters, validation and docstrings."""
