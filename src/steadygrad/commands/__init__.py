"""The public functions, one file each. They import JAX only when called."""
