"""Settings, named recipes and defaults, and building an Algorithm from them."""
