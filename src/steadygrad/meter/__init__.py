"""The gradient meter: the bias and variance of estimators at a frozen policy."""
