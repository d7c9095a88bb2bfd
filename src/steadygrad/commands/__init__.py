"""The public functions, a file or folder each. They import JAX only when called."""
