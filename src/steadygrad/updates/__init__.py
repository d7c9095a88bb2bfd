"""Update rules: how an estimate of the gradient becomes a new policy."""

from steadygrad.updates.off_policy import OffPolicy as OffPolicy
from steadygrad.updates.ppo import PPO as PPO
from steadygrad.updates.ppo import KLPenalty as KLPenalty
from steadygrad.updates.trpo import TRPO as TRPO
from steadygrad.updates.vanilla import Vanilla as Vanilla
