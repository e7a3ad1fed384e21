"""Stand-ins for what formats 1 and 2 did not save: the maps that lie under the corrections."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from napari_quorum.engine.settings import MEMBERSHIP_RULES
from napari_quorum.results.run import UNCORRECTED_FRACTIONS, Run

_R = TypeVar("_R", bound=Run)


def upgrade(run: _R, format_version: int) -> _R:
    """A loaded run in which the members' votes stand in for anything that its corrections hid."""
    if format_version >= 3:
        return run
    kept, consensus = dict(run.kept), run.labels if run.settings.rule in MEMBERSHIP_RULES else None
    if run.corrections is not None:
        is_corrected = run.corrections != 0
        if (fractions := run.uncorrected_fractions) is not None:
            kept[UNCORRECTED_FRACTIONS] = np.where(is_corrected, run.vote_shares(), fractions)
        if consensus is not None:
            majority = replace(run, corrections=None).with_rule("majority").labels
            consensus = np.where(is_corrected, majority, consensus)
    return replace(run, kept=kept, membership_consensus=consensus)
