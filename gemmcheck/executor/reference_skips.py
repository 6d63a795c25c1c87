"""How the reasons begin for which a case is skipped on account of its reference. Nothing here loads torch."""

RAISED = "the reference raised"
NOT_FOLLOWED = "gemmcheck could not follow the reference"
DOES_NOT_REPEAT = (
    "gives other results for the same inputs, and so can specify none. "
    "If it draws random numbers, counts its calls or reads a clock, make those values inputs"
)
UNSTEADY = f"the reference {DOES_NOT_REPEAT}"
