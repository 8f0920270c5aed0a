"""Automatic batching: vmap, its handler, and a batching rule for each op."""
