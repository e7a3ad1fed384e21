"""The third of the real scans that nothing is tuned on. Headline figures come from these.

They were chosen by person and by name alone, before any result was seen.
"""

from pathlib import Path

PEOPLE = {
    "elderly": ("Subj5_", "Subj11_", "Subj17_", "Subj23_"),
    "freesurfer": ("04_",),
    "infants": ("sub-0005", "sub-0007"),
    "miccai": ("1002", "1007", "1010", "1013", "1017", "1101", "1119"),
    "ms_1mm": ("patient19",),
    "ms_flair": ("training02",),
    "ms_mni": ("P14",),
    "ms_thick": ("105465",),
    "ms_visits": ("patient03",),
    "stroke": ("T2", "lesionT2"),
    "tumours": ("brats_2013_pat0004",),
}
"""By collection, how the names of their files or folders start."""


def is_set_aside(path):
    """Whether a file is one of them. `path` is relative to the folder of the real scans."""
    collection, name, *_ = Path(path).parts
    if collection == "ixi" and name[3:6].isdigit():
        return int(name[3:6]) % 3 == 0
    return name.startswith(PEOPLE.get(collection, ()))
