"""Choosing between a CPU's form of a calculation and an accelerator's."""

from jax.extend import core


def branch_for(eqn: core.JaxprEqn, is_cpu: bool) -> core.Jaxpr | None:
    """The branch that `lax.platform_dependent(cpu=..., default=...)` takes; else None."""
    if eqn.params.get("branches_platforms") != (("cpu",), None):
        return None
    return eqn.params["branches"][not is_cpu].jaxpr
