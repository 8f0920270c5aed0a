"""Compiled loops for ops that regions cannot hold: strings, records, tables, boxes and images.

Each stands in for one numpy kernel, and declines to it whatever is rare or wrong.
"""

from . import boxes, conversions, examples, hashing, images, lookup, regexes, sparse, text
from .substitution import substitute_for, with_routines

__all__ = [
    "boxes",
    "conversions",
    "examples",
    "hashing",
    "images",
    "lookup",
    "regexes",
    "sparse",
    "substitute_for",
    "text",
    "with_routines",
]
