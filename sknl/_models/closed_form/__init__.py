"""Fixed features, the heads on them, and their combination with a network."""
