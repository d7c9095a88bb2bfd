"""Gradient estimators: returns, baselines, GAE and control variates."""
