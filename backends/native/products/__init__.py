"""The choice of kernels for products, convolutions and attention."""
