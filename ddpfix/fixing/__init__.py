"""From findings to verified edits."""

from ddpfix.fixing.editing import FixFailed, edited_texts
from ddpfix.fixing.groups import FixGroup, fix_groups
from ddpfix.fixing.repair import Repair, fix_project
from ddpfix.fixing.survey import Survey

__all__ = ["FixFailed", "FixGroup", "Repair", "Survey", "edited_texts", "fix_groups", "fix_project"]
