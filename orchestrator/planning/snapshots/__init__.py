"""Snapshots of a user's project, and the private copies of them in which trials run."""
