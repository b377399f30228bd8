"""`orchestrate judge`: one change to a user's code, as the next of a series."""
