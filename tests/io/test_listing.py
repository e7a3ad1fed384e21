"""The listing of a store's files, by the client and by tasks, against pathlib."""

import hashlib
from pathlib import Path

import pytest

from napari_quorum.io import listing
from napari_quorum.store import changes

NAMES = ["zarr.json", ".DS_Store", "0.1", "0/c/10/0", "0/c/2/é", "0/c/2/1", "0/c-d", "1/.c/0"]


@pytest.fixture(params=[1, 3, listing.MANY_FOLDERS])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MANY_FOLDERS", request.param)
    for size, name in enumerate(NAMES):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"x" * size)
    (tmp_path / "empty").mkdir()
    return tmp_path


def test_files_are_listed_in_the_order_of_their_paths(store):
    paths = sorted(filter(Path.is_file, store.rglob("*")))
    text = "".join(f"{path.relative_to(store).as_posix()};" for path in paths)
    found = listing.list_files(store, lambda name, _: f"{name};")
    assert found == (text.encode(), len(NAMES), sum(range(len(NAMES))))
    assert listing.list_files(store / "gone", lambda name, _: name) == (b"", 0, 0)


@pytest.mark.parametrize("is_small", [False, True])
def test_a_checksum_is_the_one_that_saved_runs_hold(store, is_small, monkeypatch):
    monkeypatch.setattr(changes, "_MOST_HASHED", 1000 if is_small else 0)
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, store.rglob("[!.]*"))):
        digest.update(f"{path.relative_to(store).as_posix()!a} {path.stat().st_size}".encode())
        digest.update(path.read_bytes() if is_small else b"")
    assert changes.checksum(store) == {"sha256": digest.hexdigest(), "files": len(NAMES) - 1}
