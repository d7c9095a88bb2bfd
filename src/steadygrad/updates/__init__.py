"""Update rules: how an estimate of the gradient becomes a new policy."""
