"""Gymnasium's spaces and action masks, as arrays and back."""
