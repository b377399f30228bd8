"""Running trials on Ray. No other folder imports Ray."""
