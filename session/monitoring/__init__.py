"""Metrics and the profiler."""
