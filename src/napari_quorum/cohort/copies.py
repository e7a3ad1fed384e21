"""The exported files of one BIDS ``anat`` folder: images, and metadata that obeys inheritance.

In BIDS, a sidecar or a table applies to every image whose name has its entities and suffix, and at
most one in a folder may apply to an image. So the metadata is placed for all images together.
A hidden manifest tells our copies from files that a user has edited or added.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from napari_quorum.io.atomic import staged

_MANIFEST, _IMAGE = ".napari-quorum.json", ".nii.gz"
_OLD_KEYS = {"Description", "SpatialReference", "SavedRun", "Digest", "Type", "SkullStripped"}
"""What version 0.2.0 wrote in a sidecar."""


class Export(NamedTuple):
    """One image to export."""

    source: Path
    metadata: dict[str, str]
    """The text of its sidecar and of any table, by the extension."""


def exported_result(folder: Path, run: str) -> str | None:
    """The id of the result whose images the folder holds for that run."""
    result: str | None = _read_manifest(folder)["results"].get(run)
    return result


def replace_exports(
    folder: Path, run: str, result: str | None, exports: Mapping[str, Export]
) -> None:
    """Make ``exports``, by the stem of each file, the only images of that run in the folder."""
    if not (exports or folder.exists()):
        return
    refusals = []
    with staged(folder / _MANIFEST) as draft:
        manifest = _read_manifest(folder)
        digests, images = manifest["digests"], manifest["images"]
        if run not in manifest["results"]:
            _adopt_old_exports(folder, run, manifest)
        for stem in [stem for stem in images if images[stem]["run"] == run and stem not in exports]:
            _remove(folder, stem + _IMAGE, digests)
            del images[stem]
        for stem, (source, texts) in exports.items():
            images[stem] = {"run": run, "metadata": texts}
            if not _write(folder, stem + _IMAGE, source.read_bytes(), digests):
                refusals.append(folder / (stem + _IMAGE))
        metadata = dict(_place_metadata({stem: one["metadata"] for stem, one in images.items()}))
        for file in [
            file for file in digests if not file.endswith(_IMAGE) and file not in metadata
        ]:
            _remove(folder, file, digests)
        for file, text in metadata.items():
            _write(folder, file, text.encode(), digests)  # what a user has added to it stays
        manifest["results"][run] = None if refusals else result
        draft.write_text(json.dumps(manifest, sort_keys=True), "utf-8")
    if refusals:
        raise FileExistsError(f"{refusals[0]} was edited, and its run has changed; move it away.")


def _place_metadata(images: Mapping[str, Mapping[str, str]]) -> Iterator[tuple[str, str]]:
    """Each metadata file, as a path from the images' folder, with its text.

    One that would also apply to an image with other metadata goes one folder up, where that
    image's own file overrides it. An image that inherits the right text needs no file.
    """
    for extension in (".json", ".tsv"):
        texts = {stem: own[extension] for stem, own in images.items() if extension in own}
        above: list[str] = []
        beside: list[str] = []
        for stem in sorted(texts, key=lambda stem: (stem.count("_"), stem)):
            inherited = [texts[other] for other in (*above, *beside) if _applies(other, stem)]
            if inherited[-1:] != [texts[stem]]:
                is_shared = any(_applies(stem, o) and texts[o] != texts[stem] for o in texts)
                (above if is_shared else beside).append(stem)
                yield ("../" if is_shared else "") + stem + extension, texts[stem]


def _applies(metadata: str, image: str) -> bool:
    """Whether the first name's entities and suffix are all in the second."""
    return set(metadata.split("_")) <= set(image.split("_"))


def _write(folder: Path, file: str, content: bytes, digests: dict[str, str]) -> bool:
    """Write a copy. Returns False if it is out of date but was edited, and so has to stay."""
    path, digest = folder / file, _digest(content)
    held = path.read_bytes() if path.exists() else b""
    if held != content:
        if held and _digest(held) != digests.get(file):
            return digest == digests.get(file)
        with staged(path) as draft:
            draft.write_bytes(content)
    digests[file] = digest
    return True


def _remove(folder: Path, file: str, digests: dict[str, str]) -> None:
    """Remove a copy, unless it was edited."""
    digest = digests.pop(file, None)
    with suppress(FileNotFoundError):
        if _digest((folder / file).read_bytes()) == digest:
            (folder / file).unlink()


def _adopt_old_exports(folder: Path, run: str, manifest: dict[str, Any]) -> None:
    """Version 0.2.0 had no manifest, and kept each image's run and digest in its sidecar."""
    for sidecar in folder.glob("sub-*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            if (recorded := json.loads(sidecar.read_bytes()))["SavedRun"] == run:
                manifest["digests"][sidecar.stem + _IMAGE] = recorded["Digest"]["SHA256"]
                manifest["images"][sidecar.stem] = {"run": run, "metadata": {}}
                sidecar.with_suffix(".tsv").unlink(missing_ok=True)
                if recorded.keys() <= _OLD_KEYS:
                    sidecar.unlink()


def _read_manifest(folder: Path) -> dict[str, Any]:
    """Without a manifest, any file that differs from its run counts as edited, which is safe."""
    manifest: dict[str, Any] = {"results": {}, "images": {}, "digests": {}}
    with suppress(FileNotFoundError, ValueError):
        manifest |= json.loads((folder / _MANIFEST).read_bytes())
    return manifest


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
