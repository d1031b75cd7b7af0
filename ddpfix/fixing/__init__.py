"""From findings to verified edits."""

from ddpfix.fixing.editing import FixFailed, edited_texts
from ddpfix.fixing.repair import Repair, mend
from ddpfix.fixing.survey import Survey
from ddpfix.fixing.units import Unit, units_of

__all__ = ["FixFailed", "Repair", "Survey", "Unit", "edited_texts", "mend", "units_of"]
