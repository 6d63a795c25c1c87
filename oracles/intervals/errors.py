"""Why a reference may give no intervals."""


class NoRuleError(Exception):
    """The reference takes a step whose error is not known."""

    def __init__(self, step: str) -> None:
        super().__init__(step)
        self.step = step

    def __str__(self) -> str:
        return f"the oracle has no rule for the reference's step {self.step}"


class RandomStepError(NoRuleError):
    def __str__(self) -> str:
        return f"the reference's step {self.step} is random"


class UndecidedError(Exception):
    """On these values, rounding may change the reference's own control flow or shapes."""
