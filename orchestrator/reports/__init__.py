"""Statistics, tables and plots: functions from the results of a sweep to files."""
