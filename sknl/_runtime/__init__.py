"""Inference on exported models with onnxruntime and NumPy alone."""
