"""From a checked spec to what must run: inputs, the identity of each study, and the cost."""
