"""minBERT's settings and their checks. Nothing here needs torch."""
