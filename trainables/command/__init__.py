"""A trainable that is a program: its arguments, the reading of its scores, and its run."""
