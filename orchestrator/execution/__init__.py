"""Running one trial, and moving its inputs, checkpoints and weights."""
