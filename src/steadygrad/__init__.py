"""Policy-gradient reinforcement learning on JAX."""
