"""Passes that turn a Body into a cheaper one with the same results."""
