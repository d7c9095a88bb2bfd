"""Distributions, networks, normalisers, and the policy that users load."""
