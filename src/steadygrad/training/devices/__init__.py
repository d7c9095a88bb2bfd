"""Compiling an Algorithm, and running its seeds on this computer's cores and devices."""
