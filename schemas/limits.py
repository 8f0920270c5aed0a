"""Adjustable limits that stop a small file from claiming unbounded memory or time."""


class Limits:
    """Assign to an attribute of `opweave.limits` to change it for the whole process."""

    __slots__ = ("call_depth", "inlined_nodes", "tensor_bytes", "text_nesting")

    def __init__(self) -> None:
        self.tensor_bytes = 2 << 30
        """The size of one tensor expanded from repeated values."""
        self.call_depth = 1000
        """How deeply function calls nest."""
        self.inlined_nodes = 1_000_000
        """How many nodes inlining adds to one plan. Further calls stay calls."""
        self.text_nesting = 100
        """How deeply messages nest in a text file."""


limits = Limits()
