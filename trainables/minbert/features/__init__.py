"""From texts to tokens and vectors, and the cache of a frozen encoder's output."""
