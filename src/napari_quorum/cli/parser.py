"""The commands and their options. Those of the method follow from its declared parameters."""

import argparse
import textwrap
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from napari_quorum.classifiers import CLASSIFIERS, DEFAULT_MEMBERS
from napari_quorum.cohort.bids import CONTRASTS
from napari_quorum.cohort.patterns import expand_all, expand_one
from napari_quorum.engine.members import Assumptions
from napari_quorum.engine.settings import VOTE_RULES, Settings
from napari_quorum.parameters import parameters_of, values_of

COMBINE_SETTINGS = ("rule", "agreement", "theta")

_SEGMENT_EXAMPLES = """\
examples:
  napari-quorum segment t1.nii.gz -o out
  napari-quorum segment bids -o bids/derivatives/quorum --participant-label 01 02
  napari-quorum segment sub-*/t1.nii.gz -o out --mask '{dir}/mask.nii.gz'
  napari-quorum segment t1.nii.gz -o out --members fcm sfcm firm=sfcm --set firm.q=2
  napari-quorum segment new/*.nii.gz -o out --settings out/t1
"""


class _Files(argparse.Action):
    """Takes a file or a list of files, and expands any wildcards that the shell has left."""

    def __call__(
        self, parser: argparse.ArgumentParser, options: Any, words: Any, _flag: str | None = None
    ) -> None:
        value: Any = words
        if isinstance(words, list):
            value = [*(getattr(options, self.dest) or ()), *expand_all(words)]
        elif words is not None:
            try:
                value = expand_one(words)
            except ValueError as error:
                parser.error(str(error))
        setattr(options, self.dest, value)


def build_parser() -> argparse.ArgumentParser:
    """The parser of all commands."""
    parser = argparse.ArgumentParser(
        prog="napari-quorum",
        description="Segment scans with an ensemble of fuzzy classifiers, and see where they "
        "disagree.",
    )
    parser.add_argument("--version", action="version", version=version("napari-quorum"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, **more: Any) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            **more,
        )

    _add_segment(
        command(
            "segment",
            "segment scans, each into a folder of maps with a report",
            usage="%(prog)s SCAN... -o OUT [options]",
            epilog=f"{_members_help()}\n\n{_SEGMENT_EXAMPLES}",
        )
    )
    _add_combine(
        command(
            "combine",
            "make a consensus and diversity maps from any tools' label maps",
            usage="%(prog)s MAP... -o OUT [options]",
        )
    )
    view = command("view", "open napari, with a scan, a saved result or a study to review")
    view.add_argument("path", nargs="?", action=_Files, metavar="PATH")
    drop = command("drop", "take scans out of a study, and keep their saved runs and reviews")
    drop.add_argument("study", action=_Files, metavar="OUT", help="The study's folder.")
    drop.add_argument("names", nargs="+", metavar="NAME", help="A scan's name in the table.")
    drop.add_argument("--undo", action="store_true", help="Bring back scans that were dropped.")
    demo = command("demo", "segment a built-in sample, and show it or, with no display, save it")
    demo.add_argument("-o", "--out", help="Save the result in this folder, and open no window.")
    return parser


def _add_segment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scans",
        nargs="+",
        action=_Files,
        metavar="SCAN",
        help="NIfTI, Analyze, MGH, MINC, AFNI, PAR/REC, TIFF, Zarr, a DICOM folder or a BIDS root.",
    )
    _add_common(parser, "Folder for index.html, metrics.csv and a folder for each scan.")
    parser.add_argument(
        "--lean", action="store_true", help="Save no fractions, gain or corrected image."
    )
    bids = parser.add_argument_group("BIDS")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    bids.add_argument(
        "--participant-label",
        "--participants",
        metavar="LABEL",
        help="Only these participants, with or without 'sub-'.",
        **several,
    )
    bids.add_argument(
        "--suffix",
        help=f"Segment these images. By default, the first of {', '.join(CONTRASTS)} that a "
        "session has.",
        **several,
    )
    files = parser.add_argument_group(
        "files that belong to a scan",
        "Give one for each scan, in their order, or one for all. In a path, {dir} and\n"
        "{name} stand for the scan's folder and its name without the suffix.",
    )
    for option, text in {
        "--mask": "Where to segment, or the word 'brain' to find the brain.",
        "--truth": "Labels to score the result against.",
        "--strokes": "A few voxels marked with class numbers, to guide the members.",
        "--lesions": "Voxels to set apart, so that they count as no tissue.",
    }.items():
        files.add_argument(option, nargs="+", action=_Files, default=[], metavar="FILE", help=text)
    files.add_argument(
        "--channel",
        nargs="+",
        action="append",
        default=[],
        metavar="FILE",
        help="A further contrast, or in BIDS its suffix. Repeat the option for each contrast.",
    )
    files.add_argument(
        "--align-channels",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="Align a channel on another grid rigidly to the scan, or refuse it. (default: on)",
    )
    axes = parser.add_argument_group("series and volumes")
    axes.add_argument(
        "--series", metavar="N", help="The series of a DICOM folder, by number or description."
    )
    either = axes.add_mutually_exclusive_group()
    either.add_argument(
        "--volume", type=int, metavar="N", help="Use volume N of a 4-D scan, counted from 0."
    )
    either.add_argument(
        "--channel-axis", type=int, metavar="AXIS", help="Use all as channels; -1 is the last axis."
    )
    method = parser.add_argument_group("method")
    method.add_argument(
        "--settings",
        action=_Files,
        metavar="RUN",
        help="Start from the settings of a saved run or its run.json.",
    )
    method.add_argument(
        "--members",
        nargs="+",
        action=_Files,
        metavar="MEMBER",
        help="Each is ID, NAME=ID, or NAME=FILE for another tool's label map. "
        f"(default: {' '.join(DEFAULT_MEMBERS)})",
    )
    method.add_argument(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="[NAME.]PARAMETER=VALUE",
        help="A parameter or an assumption of one member, or of all members that have it.",
    )
    _add_settings(method, parameters_of(Settings))


def _add_combine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "maps",
        nargs="+",
        action=_Files,
        metavar="MAP",
        help="Label maps of one scan, each FILE or NAME=FILE.",
    )
    _add_common(parser, "Folder of the result.")
    parser.add_argument(
        "--mask", action=_Files, metavar="FILE", help="Combine only inside this mask."
    )
    parser.add_argument(
        "--truth", action=_Files, metavar="FILE", help="Labels to score the result against."
    )
    method = parser.add_argument_group("method")
    method.add_argument(
        *_flags("n_classes"),
        dest="n_classes",
        type=int,
        metavar="N",
        help="By default, as many as the maps have.",
    )
    method.add_argument(
        "--align",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="Match the maps' class numbers by overlap. (default: on)",
    )
    _add_settings(method, COMBINE_SETTINGS, rule=VOTE_RULES)


def _add_common(parser: argparse.ArgumentParser, out: str) -> None:
    parser.add_argument("-o", "--out", required=True, help=out)
    parser.add_argument("--overwrite", action="store_true", help="Replace an earlier result.")
    parser.add_argument("-q", "--quiet", action="store_true", help="Print errors only.")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
    parser.add_argument(
        "--spacing",
        nargs="+",
        type=float,
        metavar="MM",
        help="Voxel size along each axis, for TIFF or Zarr that states none.",
    )


def _flags(name: str) -> list[str]:
    return [*(["-c", "--classes"] if name == "n_classes" else []), f"--{name.replace('_', '-')}"]


def _add_settings(group: Any, names: Iterable[str], **choices: tuple[str, ...]) -> None:
    """An option that is not given stays None, so that a saved run's value can stand."""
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
    group.add_argument(
        "--weights",
        nargs="+",
        type=float,
        metavar="W",
        help="For the weighted rule, in the members' order. By default they are estimated.",
    )


def _members_help() -> str:
    lines = ["members, with their parameters' defaults:"]
    for id, kind in CLASSIFIERS.items():
        values = (f"{k}={'auto' if v is None else v}" for k, v in values_of(kind()).items())
        text = f"{(kind.__doc__ or '').splitlines()[0]} {' '.join(values)}"
        lines += textwrap.wrap(text, 79, initial_indent=f"  {id:10}", subsequent_indent=" " * 12)
    text = f"each member also has the assumptions {', '.join(parameters_of(Assumptions))}."
    return "\n".join([*lines, *textwrap.wrap(text, 79)])
