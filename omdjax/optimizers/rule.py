"""The options of an optimizer, and which of them go together."""

from typing import Any

from omdjax.domains import Affine, Domain, Simplex
from omdjax.geometry.setting import Setting
from omdjax.optimizers.adaptive import AdaHedge, AdaptiveRate
from omdjax.regularizers import Regularizer
from omdjax.solvers.arguments import checked, holds, is_concrete, nonnegative
from omdjax.solvers.records import pytree, static


@pytree
class Rule:
    """How a step uses its gradient. An option that is None is off, and is never traced.

    Attributes:
        is_lazy: FTRL, which sums gradients, rather than mirror descent.
        is_linear: The gradient g counts as `-log(1 - rate * g) / rate`.
        has_own_magnet: The magnet's point is given, so the state need not keep the first one.
        stabilized: None leaves the choice to the rate.
    """

    adaptive: AdaptiveRate | None = None
    magnet: Any = None
    l1: Any = None
    share: Any = None
    is_lazy: bool = static(default=False)
    is_linear: bool = static(default=False)
    is_optimistic: bool = static(default=False)
    has_own_magnet: bool = static(default=False)
    stabilized: bool | None = static(default=None)

    def is_stabilized(self, setting: Setting) -> bool:
        """A falling rate can cost mirror descent linear regret, so adaptive rates stabilise."""
        if self.stabilized is not None or self.adaptive is None or self.is_lazy:
            return bool(self.stabilized)
        return self.magnet is None and self.share is None and not self.adaptive.is_diagonal(setting)

    def keeps_origin(self, setting: Setting) -> bool:
        return self.is_stabilized(setting) or (self.magnet is not None and not self.has_own_magnet)

    def keeps_rate(self, setting: Setting) -> bool:
        return self.is_lazy or self.adaptive is not None or self.is_stabilized(setting)


def make_rule(
    learning_rate: Any,
    regularizer: Regularizer,
    domain: Domain,
    *,
    magnet: Any = None,
    l1: Any = None,
    share: Any = None,
    **flags: Any,
) -> Rule:
    """Checks the options, and refuses those that cannot be combined."""
    for name, option in (
        ("optimistic", flags.get("is_optimistic")),
        ("stabilized", flags.get("stabilized")),
    ):
        if option is not None and not isinstance(option, bool):
            raise TypeError(f"{name} must be True or False, not {option!r}.")
    rule = Rule(
        learning_rate if isinstance(learning_rate, AdaptiveRate) else None,
        None if magnet is None else nonnegative("magnet", magnet),
        None if l1 is None else nonnegative("l1", l1),
        None
        if share is None
        else checked("share", share, lambda v: (v >= 0) & (v <= 1), "in [0, 1]"),
        **flags,
    )
    magnet, l1, share = (option is not None for option in (magnet, l1, share))
    is_simplex = isinstance(domain, Simplex)
    may_be_negative = (
        isinstance(domain, Simplex)
        and is_concrete(domain.floor)
        and not holds(domain.floor, lambda v: v >= 0)
    )
    refusals = {
        "ftrl takes neither magnet nor share, which change the last point. Use mirror_descent": (
            rule.is_lazy and (magnet or share)
        ),
        "magnet_point has no effect without magnet. Give its strength too": (
            rule.has_own_magnet and not magnet
        ),
        "share mixes in the uniform distribution, so its domain must be a simplex": (
            share and not is_simplex
        ),
        "share cannot be combined with optimistic, magnet or stabilized. Choose one": (
            share and (rule.is_optimistic or magnet or rule.stabilized)
        ),
        "stabilized and magnet both pull towards a point. Choose one": rule.stabilized and magnet,
        "rates.adahedge() measures plain steps, so it takes no magnet, l1 or share. Use"
        " rates.scale_free()": isinstance(rule.adaptive, AdaHedge) and (magnet or l1 or share),
        "l1 needs a separable vector potential, not a matrix one. Use nuclear_ball instead": (
            l1 and (regularizer.ndim == 2 or domain.ndim == 2)
        ),
        "l1 is not exact on affine or on a simplex with a negative floor. Use a box or a ball": (
            l1 and (isinstance(domain, Affine) or may_be_negative)
        ),
        "The linear rule needs rate * loss < 1, which an adaptive rate breaks. Give a number": (
            rule.is_linear and rule.adaptive is not None
        ),
    }
    for reason, applies in refusals.items():
        if applies:
            raise ValueError(f"{reason}.")
    return rule
