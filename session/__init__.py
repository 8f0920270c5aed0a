"""Sessions, plans, placement, stateful kernels, and the contracts of back ends and clusters."""
