"""Edits of a whole graph. Each works on a copy, which it checks and returns."""
