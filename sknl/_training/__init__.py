"""Tasks, data loading, the trainer and the training stages."""
