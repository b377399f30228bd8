"""What runs next: sampling, pruning and replicates. Nothing here knows of Ray."""
