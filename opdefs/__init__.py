"""Op signatures, attr binding, shape rules and numpy kernels. Nothing here knows of graphs."""
