"""How the reasons begin for which a case is skipped on account of its reference. Nothing here loads torch."""

RAISED = "the reference raised"
NOT_FOLLOWED = "gemmcheck could not follow the reference"
