"""What a sweep stores in its folder, and how older formats are brought up to date."""
