"""Checks of a machine, on inputs that need no download."""
