"""Measurement ordering, TF, pose tracking, integrity monitoring and global localization."""

from pf_localization.localizer.localizer import GROUPS, Localizer

__all__ = ["GROUPS", "Localizer"]
