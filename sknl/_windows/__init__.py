"""Construction and splitting of windows."""
