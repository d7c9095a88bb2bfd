"""The training loop, and running many seeds."""
