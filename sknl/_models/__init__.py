"""The torch modules that map raw input to predictions."""
