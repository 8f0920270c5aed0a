"""Rules that turn graph operations into views and steps."""
