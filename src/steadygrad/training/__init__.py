"""Recipes, the training loop, and running many seeds."""
