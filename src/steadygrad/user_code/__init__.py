"""The user's own code: loading it, noticing changes, hiding credentials, and shipping it."""
