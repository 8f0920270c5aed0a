"""Elementary and special functions as inline polynomials."""
