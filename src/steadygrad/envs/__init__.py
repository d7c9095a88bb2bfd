"""Compiled environments and host ones, each yielding rollouts."""
