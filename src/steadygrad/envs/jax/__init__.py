"""Environments written in JAX, which compile into the training loop."""
