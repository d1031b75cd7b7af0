"""From findings to verified edits."""

from ddpfix.fixing.check_result import CheckResult
from ddpfix.fixing.editing import FixFailed, edited_texts
from ddpfix.fixing.groups import FixGroup, fix_groups
from ddpfix.fixing.repair import Repair, fix_project

__all__ = ["CheckResult", "FixFailed", "FixGroup", "Repair", "edited_texts", "fix_groups", "fix_project"]
