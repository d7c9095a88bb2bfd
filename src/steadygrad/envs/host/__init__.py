"""Gymnasium environments, run in this process or in workers."""
