"""The vanilla policy gradient: θ ← θ + α g."""

import equinox as eqx

from steadygrad.updates.base import UpdateRule


class Vanilla(UpdateRule, eqx.Module):
    """Ascends ρÂ, the default objective. At the first step ρ is 1, so its gradient is g."""
