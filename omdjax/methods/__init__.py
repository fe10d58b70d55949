"""How a step uses its gradient: two methods, and the options that wrap them."""

from omdjax.methods.adam import Adam
from omdjax.methods.base import Aim, Change, Method
from omdjax.methods.decay import Decay
from omdjax.methods.descent import Descent
from omdjax.methods.l1 import L1, SummedL1
from omdjax.methods.leader import Leader
from omdjax.methods.linear import Linear
from omdjax.methods.magnet import Magnet
from omdjax.methods.optimism import Optimistic
from omdjax.methods.share import Share
from omdjax.methods.stabilization import Stabilized
from omdjax.methods.state import LeafState

__all__ = [
    "L1",
    "Adam",
    "Aim",
    "Change",
    "Decay",
    "Descent",
    "Leader",
    "LeafState",
    "Linear",
    "Magnet",
    "Method",
    "Optimistic",
    "Share",
    "Stabilized",
    "SummedL1",
]
