"""Sizes past which a spec is refused. docs/spec.md lists them."""

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_ALIASES = 1_000
MAX_VALUES = 100_000  # with every alias written out
MAX_EXTENDS = 16
MAX_ARMS = 1_000  # over all groups
MAX_TRIALS = 100_000  # in a whole sweep
MAX_ROUNDS = 1_000
MAX_APPEAL = 100
MAX_NAME = 100  # characters in the name of a sweep
