"""From scores to intervals, flags and verdicts. It is pure, and has no words and no plots."""
