"""The public API as data: what it is today, what has been promised, and its reference page."""
