"""Write the exported images of one BIDS ``anat`` folder, with their sidecars and tables.

By the inheritance rule of BIDS, a sidecar or a table applies to every image whose name contains its
entities and suffix, and only one in each folder may apply to an image. So the metadata files are
arranged for all images of the folder together.

A hidden manifest lists what was written, so that a file that a user has edited or added is never
replaced. It has the id of each run's exported result, each image's run and metadata, and each
file's SHA-256 digest.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from napari_quorum.cohort.older_formats import adopt_exports
from napari_quorum.io.atomic import staged

_MANIFEST, _IMAGE = ".napari-quorum.json", ".nii.gz"


class Export(NamedTuple):
    """One image to export."""

    source: Path | None
    """None keeps the file that was exported before."""
    metadata: dict[str, str]
    """The text of its sidecar and of its table, by their extensions ".json" and ".tsv"."""


def exported_result(folder: Path, run: str) -> str | None:
    """The id of the result that was last exported to the folder for the run of that name."""
    result: str | None = _read_manifest(folder)["results"].get(run)
    return result


def replace_exports(
    folder: Path, run: str, result: str | None, exports: Mapping[str, Export]
) -> None:
    """Replace the run's images in the folder with ``exports``, whose keys are the files' stems."""
    if not (exports or folder.exists()):
        return
    edited = []
    with staged(folder / _MANIFEST) as draft:
        manifest = _read_manifest(folder)
        digests, images = manifest["digests"], manifest["images"]
        if run not in manifest["results"]:
            adopt_exports(folder, run, manifest)
        for stem in [stem for stem in images if images[stem]["run"] == run and stem not in exports]:
            _remove(folder, stem + _IMAGE, digests)
            del images[stem]
        for stem, (source, texts) in exports.items():
            images[stem] = {"run": run, "metadata": texts}
            if source and not _write(folder, stem + _IMAGE, source.read_bytes(), digests):
                edited.append(folder / (stem + _IMAGE))
        metadata = dict(_arrange_metadata({stem: one["metadata"] for stem, one in images.items()}))
        for file in {file for file in digests if not file.endswith(_IMAGE)} - metadata.keys():
            _remove(folder, file, digests)
        for file, text in metadata.items():
            _write(folder, file, text.encode(), digests)  # a file that a user has edited stays
        manifest["results"][run] = None if edited else result
        draft.write_text(json.dumps(manifest, sort_keys=True), "utf-8")
    if edited:
        raise FileExistsError(f"{edited[0]} was edited, and its run has changed; move it away.")


def _arrange_metadata(images: Mapping[str, Mapping[str, str]]) -> Iterator[tuple[str, str]]:
    """Yield the path of each metadata file, relative to the images' folder, and its text.

    A file that would also apply to an image with other metadata goes one folder up, so that this
    image's own file overrides it. An image that already inherits the right text gets no file.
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
    """Whether the image's name has all entities and the suffix of the metadata file's name."""
    return set(metadata.split("_")) <= set(image.split("_"))


def _write(folder: Path, file: str, content: bytes, digests: dict[str, str]) -> bool:
    """Write a file unless a user has edited it. Returns False if that leaves it out of date."""
    path, digest = folder / file, _digest(content)
    on_disk = path.read_bytes() if path.exists() else b""
    if on_disk != content:
        if on_disk and _digest(on_disk) != digests.get(file):
            return digest == digests.get(file)
        with staged(path) as draft:
            draft.write_bytes(content)
    digests[file] = digest
    return True


def _remove(folder: Path, file: str, digests: dict[str, str]) -> None:
    """Delete an exported file, unless a user has edited it."""
    digest = digests.pop(file, None)
    with suppress(FileNotFoundError):
        if _digest((folder / file).read_bytes()) == digest:
            (folder / file).unlink()


def _read_manifest(folder: Path) -> dict[str, Any]:
    """Read the manifest. If it is lost, any file that differs from its run counts as edited."""
    manifest: dict[str, Any] = {"results": {}, "images": {}, "digests": {}}
    with suppress(FileNotFoundError, ValueError):
        manifest |= json.loads((folder / _MANIFEST).read_bytes())
    return manifest


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
