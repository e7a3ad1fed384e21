"""Declare the commands and their options. The method's options are generated from `Settings`."""

import argparse
import textwrap
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Any

from napari_quorum.classifiers import CLASSIFIERS, DEFAULT_MEMBERS
from napari_quorum.cohort.bids import CONTRASTS
from napari_quorum.cohort.patterns import expand_all, expand_one
from napari_quorum.engine.members import Assumptions
from napari_quorum.engine.settings import VOTE_RULES, Settings
from napari_quorum.parameters import parameters_of, values_of

COMBINE_SETTINGS = ("rule", "agreement", "theta")

_SUMMARY = "Segment brain MRI with an ensemble of fuzzy classifiers, and see where they disagree."
_AS_APP = "As a BIDS App: napari-quorum BIDS OUT participant [options of segment]"
_COMMANDS = {
    "segment": "Segment scans. Each gets a folder with its maps and a QC image.",
    "combine": "Combine label maps from any tools into a consensus and diversity maps.",
    "view": "Open napari with a scan, a saved result, or a study to review.",
    "drop": "Take scans out of a study. Their saved runs and reviews are kept.",
    "demo": "Segment a built-in sample and show it. Without a display, save it.",
}
_SEGMENT_EXAMPLES = """\
examples:
  napari-quorum segment t1.nii.gz -o out
  napari-quorum segment bids -o bids/derivatives/quorum --participant-label 01 02
  napari-quorum segment sub-*/t1.nii.gz -o out --mask '{dir}/mask.nii.gz'
  napari-quorum segment t1.nii.gz -o out --members fcm sfcm firm=sfcm --set firm.q=2
  napari-quorum segment new/*.nii.gz -o out --settings out/t1
"""
_TRUTH_HELP = "Reference labels to score the result against."


def _one_file(word: str) -> str:
    """Expand any wildcards that the shell has left. They must match at most one file."""
    try:
        return expand_one(word)
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None


class _AddFiles(argparse.Action):
    """Adds files to an option's list, and expands any wildcards that the shell has left."""

    def __call__(self, parser: Any, options: Any, words: Any, _flag: str | None = None) -> None:
        setattr(options, self.dest, [*getattr(options, self.dest), *expand_all(words)])


# The kinds of argument that several options share.
_FILES: dict[str, Any] = {"nargs": "+", "action": _AddFiles, "default": []}
_WORDS: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_NUMBERS: dict[str, Any] = {"nargs": "+", "type": float}
_ON_BY_DEFAULT: dict[str, Any] = {"action": argparse.BooleanOptionalAction, "default": True}


def as_command(arguments: Sequence[str]) -> list[str]:
    """Rewrite the form of BIDS Apps, ``BIDS OUT participant [options]``, as the command segment."""
    match arguments:
        case [bids, out, "participant", *options] if bids not in _COMMANDS:
            return ["segment", bids, "--out", out, *options]
    return list(arguments)


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of all commands."""
    parser = argparse.ArgumentParser(prog="napari-quorum", description=_SUMMARY, epilog=_AS_APP)
    parser.add_argument("--version", action="version", version=version("napari-quorum"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    style: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    segment, combine, view, drop, demo = (
        commands.add_parser(name, help=summary, description=summary, allow_abbrev=False, **style)
        for name, summary in _COMMANDS.items()
    )
    _add_segment(segment)
    _add_combine(combine)
    view.add_argument("path", nargs="?", type=_one_file, metavar="PATH")
    drop.add_argument("study", type=_one_file, metavar="OUT", help="The study's folder.")
    drop.add_argument("names", nargs="+", metavar="NAME", help="A scan's name in the table.")
    drop.add_argument("--undo", action="store_true", help="Bring back scans that were dropped.")
    demo.add_argument("-o", "--out", help="Save the result in this folder, and open no window.")
    return parser


def _add_segment(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SCAN... -o OUT [options]"
    parser.epilog = f"{_members_help()}\n\n{_SEGMENT_EXAMPLES}"
    text = "NIfTI, Analyze, MGH, MINC, AFNI, PAR/REC, TIFF, Zarr, a DICOM folder or a BIDS root."
    parser.add_argument("scans", metavar="SCAN", help=text, **_FILES)
    _add_common(parser, "The folder for index.html, metrics.csv and a subfolder for each scan.")
    text = "Do not save the tissue fractions, the bias field or the bias-corrected image."
    parser.add_argument("--lean", action="store_true", help=text)
    text = "Save the maps as OME-TIFF and not as NIfTI. The images must have no affine."
    parser.add_argument("--tiff", action="store_true", help=text)

    text = (
        "A CSV or TSV file with a row for each participant, whose columns are joined to the "
        "study's tables. (default: participants.tsv of a BIDS root)"
    )
    parser.add_argument("--table", type=_one_file, metavar="FILE", help=text)

    text = (
        "Also write each scan's modulated GM map in MNI space, and its transform for ANTs. The "
        "study keeps this choice. (default: off)"
    )
    parser.add_argument("--mni", action=argparse.BooleanOptionalAction, help=text)

    bids = parser.add_argument_group("BIDS")
    text = "Segment only these participants. The prefix 'sub-' is optional."
    flags = "--participant-label", "--participant_label", "--participants"
    bids.add_argument(*flags, metavar="LABEL", help=text, **_WORDS)
    text = f"The images to segment. (default: the first of {', '.join(CONTRASTS)} in a session)"
    bids.add_argument("--suffix", help=text, **_WORDS)

    files = parser.add_argument_group(
        "files that belong to a scan",
        "Give one file for all scans, or one for each scan in the same order. In a\n"
        "path, {dir} is the scan's folder and {name} is its name without the suffix.",
    )
    for option, text in {
        "--mask": "The region to segment, or the word 'brain' to find the brain.",
        "--truth": _TRUTH_HELP,
        "--strokes": "A few voxels marked with class numbers, to guide the members.",
        "--lesions": "Known lesions. They count as Lesion, or are excluded in plain clustering.",
    }.items():
        files.add_argument(option, metavar="FILE", help=text, **_FILES)
    text = (
        "A further contrast: its file, in BIDS its suffix, or in a DICOM folder its series' number "
        "or description. Repeat this for each contrast."
    )
    files.add_argument("--channel", nargs="+", action="append", metavar="FILE", help=text)
    text = "Align channels and masks that lie on other grids, or refuse them. (default: on)"
    files.add_argument("--align-channels", help=text, **_ON_BY_DEFAULT)

    axes = parser.add_argument_group("series and volumes")
    text = "The series to read from a DICOM folder, by its number or description."
    axes.add_argument("--series", metavar="N", help=text)
    either = axes.add_mutually_exclusive_group()
    text = "Segment volume N of a 4-D scan. The first volume is 0."
    either.add_argument("--volume", type=int, metavar="N", help=text)
    text = "Use all volumes along this axis as channels. The last axis is -1."
    either.add_argument("--channel-axis", type=int, metavar="AXIS", help=text)

    method = parser.add_argument_group("method")
    text = "Start from the settings of a saved run, given by its folder or its run.json."
    method.add_argument("--settings", type=_one_file, metavar="RUN", help=text)
    text = (
        "Each is a classifier's ID, or NAME=ID, or NAME=FILE. A file holds another tool's labels "
        f"or, if it is 4-D, its probability maps. (default: {' '.join(DEFAULT_MEMBERS)})"
    )
    method.add_argument("--members", metavar="MEMBER", help=text, **_FILES)
    text = "Set a parameter or an assumption of one member, or of all members that have it."
    method.add_argument("--set", metavar="[NAME.]PARAMETER=VALUE", help=text, **_WORDS)
    _add_settings(method, parameters_of(Settings))


def _add_combine(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MAP... -o OUT [options]"
    text = "The label maps of one scan. Each is FILE or NAME=FILE."
    parser.add_argument("maps", metavar="MAP", help=text, **_FILES)
    _add_common(parser, "The folder for the result.")
    parser.add_argument("--mask", type=_one_file, metavar="FILE", help="The region to combine.")
    parser.add_argument("--truth", type=_one_file, metavar="FILE", help=_TRUTH_HELP)

    method = parser.add_argument_group("method")
    text = "The number of classes. (default: as many as the maps have)"
    method.add_argument(*_flags("n_classes"), dest="n_classes", type=int, metavar="N", help=text)
    text = "Match the class numbers of the maps by their overlap. (default: on)"
    method.add_argument("--align", help=text, **_ON_BY_DEFAULT)
    _add_settings(method, COMBINE_SETTINGS, rule=VOTE_RULES)


def _add_common(parser: argparse.ArgumentParser, out_help: str) -> None:
    parser.add_argument("-o", "--out", required=True, help=out_help)
    parser.add_argument("--overwrite", action="store_true", help="Replace an earlier result.")
    parser.add_argument("-q", "--quiet", action="store_true", help="Print only errors.")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
    text = "The voxel size along each axis, for a TIFF or Zarr that does not state it."
    parser.add_argument("--spacing", metavar="MM", help=text, **_NUMBERS)


def _flags(name: str) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    return ["-c", "--classes", flag] if name == "n_classes" else [flag]


def _add_settings(group: Any, names: Iterable[str], **choices: tuple[str, ...]) -> None:
    """Add an option for each setting. It is None unless given, so a saved run's value is kept."""
    for name in names:
        declared = parameters_of(Settings)[name]
        default = {"True": "on", "False": "off"}.get(str(declared.default), declared.default)
        text = declared.help if default is None else f"{declared.help} (default: {default})"
        how: dict[str, Any] = {"type": declared.kind, "metavar": "N"}
        if declared.kind is bool:
            how = {"action": argparse.BooleanOptionalAction}
        elif declared.choices:
            how = {"metavar": "|".join(choices.get(name, declared.choices))}
        group.add_argument(*_flags(name), dest=name, help=text.replace("%", "%%"), **how)
    text = "The members' weights for the weighted rule, in their order. (default: estimated)"
    group.add_argument("--weights", metavar="W", help=text, **_NUMBERS)


def _members_help() -> str:
    lines = ["classifiers, with the defaults of their parameters:"]
    for id, kind in CLASSIFIERS.items():
        values = (f"{k}={'auto' if v is None else v}" for k, v in values_of(kind()).items())
        text = f"{(kind.__doc__ or '').splitlines()[0]} {' '.join(values)}"
        lines += textwrap.wrap(text, 79, initial_indent=f"  {id:10}", subsequent_indent=" " * 12)
    text = f"Each member also has the assumptions {', '.join(parameters_of(Assumptions))}."
    return "\n".join([*lines, *textwrap.wrap(text, 79)])
