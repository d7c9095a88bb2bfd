"""Argument parsing, progress and printing."""
