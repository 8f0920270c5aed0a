"""The back ends, which turn regions of a plan into faster code. None imports another."""
