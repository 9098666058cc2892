"""The saved form of a constraint, which docs/saving.md specifies: formulas and their circuits."""

from ..common.archives import Format

FORMAT = Format("constraint", 1)
