"""Gradient estimators. Each is an Equinox module, so it can be composed or subclassed."""

from steadygrad.estimators.control_variate import ControlVariate as ControlVariate
from steadygrad.estimators.gae import GAE as GAE
from steadygrad.estimators.learned_q import LearnedQ as LearnedQ
from steadygrad.estimators.pathwise import Pathwise as Pathwise
from steadygrad.estimators.psi import PsiLayers as PsiLayers
from steadygrad.estimators.qprop import QProp as QProp
from steadygrad.estimators.reinforce import Reinforce as Reinforce
from steadygrad.estimators.stein import Stein as Stein
from steadygrad.estimators.trajectory import Trajectory as Trajectory
