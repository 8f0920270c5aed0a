"""The gradient of each op, written in ops, so that gradients have gradients."""
