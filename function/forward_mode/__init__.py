"""Forward-mode differentiation: jvp, its handler, and the tangent of each op."""
