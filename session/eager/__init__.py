"""Running ops at once, outside any graph."""
