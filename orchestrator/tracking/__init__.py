"""Showing a sweep in MLflow. No other folder imports MLflow."""
