"""Describe how a study was segmented, in a paragraph for the methods of a paper."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from napari_quorum.cohort.flags import Row, has_result
from napari_quorum.mni.template import SPACE
from napari_quorum.store.record import Record

RECIPE = "_recipe"
"""The key of a row's `Recipe`."""
IN_MNI = "_in MNI"
"""The key that says whether a row's scan was exported in MNI space. It is None unless wanted."""

_REFERENCES = {
    "Al-Taie et al. 2015": (
        "Al-Taie A, Hahn HK, Linsen L (2015). Point-wise diversity measure and visualization for "
        "ensemble of classifiers, with application to image segmentation. VISAPP 2015, 569–576."
    ),
    "Billot et al. 2023": (
        "Billot B, Greve DN, Puonti O, Thielscher A, Van Leemput K, Fischl B, Dalca AV, Iglesias "
        "JE (2023). SynthSeg: segmentation of brain MRI scans of any contrast and resolution "
        "without retraining. Medical Image Analysis 86:102789."
    ),
    "Fonov et al. 2011": (
        "Fonov V, Evans AC, Botteron K, Almli CR, McKinstry RC, Collins DL (2011). Unbiased "
        "average age-appropriate atlases for pediatric studies. NeuroImage 54(1):313–327."
    ),
    "Klein and Tourville 2012": (
        "Klein A, Tourville J (2012). 101 labeled brain images and a consistent human cortical "
        "labeling protocol. Frontiers in Neuroscience 6:171."
    ),
    "Manera et al. 2020": (
        "Manera AL, Dadar M, Fonov V, Collins DL (2020). CerebrA, registration and manual label "
        "correction of Mindboggle-101 atlas for MNI-ICBM152 template. Scientific Data 7:237."
    ),
    "Warfield et al. 2004": (
        "Warfield SK, Zou KH, Wells WM (2004). Simultaneous truth and performance level estimation "
        "(STAPLE): an algorithm for the validation of image segmentation. IEEE Transactions on "
        "Medical Imaging 23(7):903–921."
    ),
}
_PRIOR = (
    "A convolutional network, trained on synthetic images as in SynthSeg (Billot et al. 2023), "
    "gave the anatomical prior."
)
_PARCELS = (
    f"The tissues were registered nonlinearly to the template {SPACE} (Fonov et al. 2011), and the "
    "cortex was divided into the parcels of the Desikan-Killiany-Tourville protocol (Klein and "
    "Tourville 2012) with the CerebrA atlas (Manera et al. 2020)."
)
_OF_CONVERGENCE = ("tolerance", "max_sweeps")


class Recipe(NamedTuple):
    """The parts of the paragraph that come from one run's record."""

    version: str
    sentences: str


def recipe_of(record: Record) -> Recipe:
    """Describe a run."""
    # A run of version 0.2 has no such tables, even after it was saved again in a later format.
    settings, has_network = record["settings"], bool(record["member_lookups"])
    fitted = {member["name"]: member for member in settings["members"]}
    members = [_member(name, fitted.get(name, {})) for name in record["members"]]
    rule = settings["rule"]
    rule = "STAPLE (Warfield et al. 2004)" if rule == "staple" else f"the {rule} rule"
    prior = _PRIOR if has_network else "A registered atlas gave the anatomical prior."
    sentences = [
        prior if record["anatomy"] else "The voxels were clustered by intensity.",
        f"Bias correction was {'on' if settings['bias_correction'] else 'off'}.",
        f"Each voxel was labelled as {_listed(record['class_names'], 'or')} by an ensemble of "
        f"classifiers (Al-Taie et al. 2015), whose votes were combined by {rule}.",
        f"The ensemble consisted of {_listed(members)}.",
    ]
    if (channels := len(record["channels"])) > 1:
        sentences.insert(0, f"Each scan had {channels} channels, which were segmented together.")
    if record["parcel_volumes"]:
        sentences.append(_PARCELS)
    return Recipe(record["package_version"], " ".join(sentences))


def _member(name: str, member: Record) -> str:
    values = member.get("parameters", {}).items()
    details = [f"{key} = {value}" for key, value in values if key not in _OF_CONVERGENCE]
    if (kind := member.get("id", "from another program")) != name:
        details.insert(0, kind)
    return f"{name} ({', '.join(details)})" if details else name


def methods_paragraphs(rows: Iterable[Row]) -> list[str]:
    """Write a paragraph for each way in which scans were segmented, and then the references."""
    groups: dict[Recipe, list[Row]] = {}
    for row in rows:
        if has_result(row) and RECIPE in row:
            groups.setdefault(row[RECIPE], []).append(row)
    by_size = sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))
    paragraphs = [_paragraph(recipe, own) for recipe, own in by_size]
    cited = [entry for key, entry in _REFERENCES.items() if key in "".join(paragraphs)]
    return paragraphs + cited


def _paragraph(recipe: Recipe, rows: Sequence[Row]) -> str:
    contrasts = Counter(row.get("contrast") for row in rows).most_common()
    scans = [
        " ".join(filter(None, (str(n), name, "scan" + "s" * (n > 1)))) for name, n in contrasts
    ]
    text = f"We segmented {_listed(scans)} with napari-quorum {recipe.version}. {recipe.sentences}"
    if any(row.get(IN_MNI) for row in rows):
        text += " The maps of GM in MNI space were modulated by the Jacobian determinant."
    verdicts = Counter(row.get("verdict") for row in rows)
    if verdicts["pass"] or verdicts["fail"]:
        text += f" In visual review, {verdicts['pass']} passed and {verdicts['fail']} failed."
    if corrected := sum(bool(row.get("corrected")) for row in rows):
        text += f" We corrected the labels of {corrected}."
    return text


def _listed(items: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, (", ".join(items[:-1]), items[-1])))
