"""The stages of a trial, the training loop and its parts."""
