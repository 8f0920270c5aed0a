"""Adjustable limits that stop a small file from claiming unbounded memory or time."""


class Limits:
    """Assign to an attribute of `opweave.limits` to change it for the whole process."""

    __slots__ = (
        "call_depth",
        "decompressed_bytes",
        "inlined_nodes",
        "node_outputs",
        "tensor_bytes",
        "text_nesting",
    )

    def __init__(self) -> None:
        self.tensor_bytes = 2 << 30
        """The size of one tensor expanded from repeated values."""
        self.decompressed_bytes = 256 << 20
        """How much larger than its file a checkpoint's index may become."""
        self.call_depth = 1000
        """How deeply function calls nest."""
        self.inlined_nodes = 1_000_000
        """How many nodes inlining adds to one plan. Further calls stay calls."""
        self.node_outputs = 1 << 16
        """How many tensors one output argument holds, as Split's does."""
        self.text_nesting = 100
        """How deeply messages nest in a text file."""


limits = Limits()
