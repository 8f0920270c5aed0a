"""Turn Enter/Exit loops and Switch/Merge conditionals into While and If nodes."""
