"""Batching rules, by family of ops."""
