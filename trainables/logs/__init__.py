"""The scores that a run has logged: to TensorBoard, W&B, MLflow, or CSV and JSON files."""
