"""An MR contrast, told from the brightness of tissues that are named by where they lie."""

from collections.abc import Sequence

from napari_quorum.parameters import Parameter

CONTRASTS = ("T1", "T2", "PD", "FLAIR")
CONTRAST = Parameter("auto", "The scan's MR contrast.", str, choices=("auto", *CONTRASTS))

INFANT_SCALE = 0.86
"""Of the atlas's length: a head of about 950 mL, at an age when WM may be darker than GM on T1."""


def possible_contrasts(levels: Sequence[float], scale: float) -> tuple[str, ...]:
    """What CSF, GM and WM of these brightnesses can be, the likeliest first; 0 is no signal."""
    csf, grey, white = levels
    if csf > 1.45 * min(grey, white) and csf > 1.3 * grey:
        return ("T2", "PD") if csf < 1.5 * grey else ("T2",)
    if csf > 0.8 * white and grey > white:
        return ("PD", "T2") if csf > 1.15 * grey else ("PD",)
    if scale < INFANT_SCALE:
        return ("T1", "FLAIR")
    if abs(white - grey) < 0.03 * white:
        return ("FLAIR", "T1")
    return ("T1",) if white > grey else ("FLAIR",)
