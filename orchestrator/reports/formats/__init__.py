"""A module per format, each with `render(blocks) -> str`."""
