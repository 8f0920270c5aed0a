"""Reverse-mode gradients, written in ops."""
