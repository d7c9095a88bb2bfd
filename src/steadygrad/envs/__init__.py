"""Environments in JAX and on the host, their samplers, and the episode player."""
