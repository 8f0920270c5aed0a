"""Graphs and their tensors: building, importing, exporting and rewriting them."""
