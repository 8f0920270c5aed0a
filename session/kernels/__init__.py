"""Kernels that need a runtime: state, randomness, files and control flow."""
