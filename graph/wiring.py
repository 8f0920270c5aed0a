"""The type of a node that a file refers to and does not hold."""

MISSING_NODE = "MissingNode"
