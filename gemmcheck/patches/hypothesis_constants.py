"""Make Hypothesis's draws depend on their seed alone."""

from hypothesis.internal.conjecture import providers


def forget_local_constants() -> None:
    """From 6.131, it also draws numbers that it finds in whichever of the user's modules happen to be loaded."""
    if hasattr(providers, "_get_local_constants"):
        none = providers.Constants()  # type: ignore[attr-defined]
        providers._get_local_constants = lambda: none
