"""The XLA back end, through jax."""
