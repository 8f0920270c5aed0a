"""Python's control flow on tensors, converted to If and While nodes while a function is traced."""
