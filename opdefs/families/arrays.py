"""Ops that reshape, join and rearrange arrays."""
