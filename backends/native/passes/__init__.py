"""Passes over a region's steps, between lowering and assembly."""
