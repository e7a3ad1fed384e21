import json
import os
import weakref
from collections import Counter

import cloudpickle
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster
from support.tasks import counting_tasks

import napari_quorum as nq
from napari_quorum import samples
from napari_quorum.analysis import whole
from napari_quorum.core import chunks as chunking
from napari_quorum.core.graphs import passes
from napari_quorum.io import listing, ome_zarr
from napari_quorum.preparation import inspection, sample
from napari_quorum.store.load import load_pyramids
from napari_quorum.store.save import save_result

MEMBERS = ["fcm", "sfcm"]


@pytest.fixture(scope="module")
def image():
    return samples.phantom_3d((40, 44, 36)).image.data


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Else these small volumes would be regrouped into a single chunk."""
    for module in (chunking, ome_zarr):
        monkeypatch.setattr(module, "CHUNK_VOXELS", 20**3)


@pytest.fixture
def store(image, tmp_path):
    zarr.create_array(tmp_path / "big.zarr", data=image, chunks=(20, 22, 18))
    return tmp_path / "big.zarr"


def counted(image, chunks):
    """A Dask array, and how often each of its chunks was read."""
    reads = Counter()

    def read(block, block_id=None):
        reads[block_id] += 1
        return block

    return da.from_array(image, chunks).map_blocks(read, meta=image[:0, :0, :0], name="read"), reads


@pytest.mark.parametrize(
    "chunks", [(1, -1, -1), ((7, 30, 3), (43, 1), (15, 21)), (2, 25, 19)], ids=str
)
def test_saving_reads_each_chunk_once(chunks, image, out, assert_same):
    source, reads = counted(image, chunks)
    result = nq.segment(source, members=MEMBERS)
    assert result.labels.npartitions > 1
    reads.clear()
    result.save(out)
    assert result.metrics["N"] > 0
    assert list(reads.values()) == [1] * source.npartitions
    loaded = nq.load_result(out)
    assert loaded.is_lazy
    assert_same(loaded, nq.segment(image, members=MEMBERS))


def test_only_a_few_slabs_of_the_input_are_held(monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_VOXELS", 8**3)
    alive, counts = weakref.WeakValueDictionary(), []

    def read(block_id=None):
        alive[block_id] = block = np.random.default_rng(block_id).random((8, 8, 8))
        counts.append(len(alive))
        return block

    source = da.map_blocks(read, chunks=[(8,) * n for n in (12, 5, 5)], meta=np.empty((0, 0, 0)))
    result = nq.segment(source, members=["sfcm"], bias_correction=False)
    counts.clear()
    assert result.metrics["N"] == source.size
    assert max(counts) <= 3 * 5 * 5


def test_a_run_needs_few_tasks_for_each_chunk(image, tmp_path, out, monkeypatch):
    for module in (chunking, ome_zarr):
        monkeypatch.setattr(module, "CHUNK_VOXELS", 12**3)
    monkeypatch.setattr(inspection, "MAX_INSPECTED_VOXELS", 5000)  # so that it is sampled again
    monkeypatch.setattr(sample, "MAX_WHOLE_SAMPLE", 5000)
    zarr.create_array(tmp_path / "a.zarr", data=image, chunks=(12, 12, 12))
    with counting_tasks() as counts:
        result = nq.segment(tmp_path / "a.zarr")
        result.save(out)
    assert result.labels.npartitions == 48
    assert sum(counts) <= 8 * 48
    assert len(result.labels.dask) <= 6 * 48


@pytest.mark.parametrize("most_whole", [0, whole.MAX_WHOLE_VOXELS])
def test_brain_mode_needs_few_tasks_for_each_chunk(most_whole, tmp_path, out, monkeypatch):
    monkeypatch.setattr(whole, "MAX_WHOLE_VOXELS", most_whole)
    head = samples.brain(3).image
    zarr.create_array(tmp_path / "a.zarr", data=head.data, chunks=(20, 20, 20))
    with counting_tasks() as counts:
        result = nq.segment(nq.Volume(nq.load(tmp_path / "a.zarr").data, head.grid))
        result.save(out)
    assert result.anatomy is not None
    assert sum(counts) <= 20 * result.labels.npartitions
    assert len(result.labels.dask) <= 7 * result.labels.npartitions
    if most_whole:  # the quality was measured in the pass that wrote the maps
        expected = nq.segment(head)
        assert result.quality == pytest.approx(expected.quality, nan_ok=True)
        assert result.flags == expected.flags


@pytest.fixture
def in_regions(image, oblique, tmp_path, monkeypatch):
    """A flipped scan with odd chunks, that has too many of them for a task each."""
    for module in (chunking, ome_zarr):
        monkeypatch.setattr(module, "CHUNK_VOXELS", 9**3)
    monkeypatch.setattr(passes, "MAX_TASKS", 8)
    monkeypatch.setattr(ome_zarr, "_COARSEST", 8)
    zarr.create_array(tmp_path / "a.zarr", data=image, chunks=(9, 9, 9))
    return nq.Volume(nq.load(tmp_path / "a.zarr").data, nq.Grid(image.shape, (1.5, 2, 3), oblique))


def test_regions_of_chunks_give_the_same_files(in_regions, image, out, tmp_path, assert_same):
    fractions = []
    with counting_tasks() as counts:
        result = nq.segment(in_regions, members=MEMBERS)
        save_result(result, out, lean=True, progress=lambda _, done: fractions.append(done))
    assert max(counts) <= 2 * passes.MAX_TASKS < result.labels.npartitions / 4
    assert len(fractions) == result.labels.npartitions
    assert max(fractions) == 1
    grid, expected = in_regions.grid, tmp_path / "expected"
    nq.segment(nq.Volume(da.from_array(image), grid), members=MEMBERS).save(expected, lean=True)
    assert_same(nq.load_result(out), nq.load_result(expected))
    for name in ("report.png", "slices.jpg"):
        assert (out / name).read_bytes() == (expected / name).read_bytes()


def test_the_bias_field_and_the_fractions_are_saved_by_regions_too(in_regions, out):
    with counting_tasks() as counts:
        nq.segment(in_regions, members=MEMBERS).save(out)
    assert max(counts) <= 2 * passes.MAX_TASKS


def test_scoring_while_saving_labels_nothing_twice(image, out):
    source, reads = counted(image, 20)
    expected = nq.segment(image, members=MEMBERS)
    result = nq.segment(source, members=MEMBERS)
    reads.clear()
    save_result(result, out, truth=expected.labels)
    assert set(reads.values()) == {1}
    assert json.loads((out / "run.json").read_text())["evaluation"]["figures"]["SA"] == 1


def test_a_flipped_grid_with_a_pyramid(image, oblique, out, monkeypatch, assert_same):
    monkeypatch.setattr(ome_zarr, "_COARSEST", 8)
    grid = nq.Grid(image.shape, (1.5, 2, 3), oblique)
    nq.segment(nq.Volume(da.from_array(image, 17), grid), members=MEMBERS).save(out)
    expected = nq.segment(nq.Volume(image, grid), members=MEMBERS)
    assert_same(nq.load_result(out), expected)
    np.testing.assert_array_equal(load_pyramids(out)["labels"][3], expected.labels[::8, ::8, ::8])


def test_opening_a_streamed_result_reads_no_voxel(command, store, out, monkeypatch, table):
    command("segment", store, "-o", out, "--spacing", 1, 1, 2, "--members", *MEMBERS)
    monkeypatch.setattr(ome_zarr, "_read_chunk", pytest.fail)
    result = nq.load_result(out / "big").with_threshold(theta=1)
    assert result.metrics["DA"] == int(table()["big"]["DA"]) > 0
    assert result.grid.spacing == (1, 1, 2)


def test_cancelling_a_stream_leaves_nothing(image, out):
    def cancel(stage, fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save_result(nq.segment(da.from_array(image, 20), members=MEMBERS), out, progress=cancel)
    assert not out.exists()


def test_no_volume_travels_in_the_graph(tmp_path, image, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_VOXELS", 80**3)
    big = np.tile(image, (4, 4, 4))
    zarr.create_array(tmp_path / "a.zarr", data=big, chunks=(80, 88, 72))
    graph = nq.segment(tmp_path / "a.zarr", members=MEMBERS).labels.dask
    assert len(cloudpickle.dumps(graph)) < big.nbytes / 10


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def test_a_cluster_runs_a_volume_and_a_cohort(cluster, command, store, scan, out, assert_same):
    options = ("--members", *MEMBERS, "--scheduler", cluster.scheduler_address)
    with Client(cluster, set_as_default=False) as client:
        client.get_task_stream()
        printed = command("segment", store, scan, "gone.nii", "-o", out, *options, status=1)
        names = [str(task["key"]) for task in client.get_task_stream()]
    assert "no file" in printed
    assert sum("run_job" in name for name in names) == 2
    assert sum("quorum" in name for name in names) >= 8
    assert_same(nq.load_result(out / "big"), nq.segment(store, members=MEMBERS))
    assert_same(nq.load_result(out / "t1"), nq.segment(scan, members=MEMBERS))


def test_a_cluster_runs_regions(cluster, in_regions, image, out, assert_same, monkeypatch):
    monkeypatch.setattr(listing, "MANY_FOLDERS", 20)
    with Client(cluster) as client:
        client.get_task_stream()
        nq.segment(in_regions, members=MEMBERS).save(out)
        assert any("region" in str(task["key"]) for task in client.get_task_stream())
    expected = nq.segment(nq.Volume(image, in_regions.grid), members=MEMBERS)
    assert_same(nq.load_result(out), expected)


def test_data_may_be_on_the_cluster_already(cluster, in_regions, image):
    expected = nq.segment(image, members=MEMBERS).labels
    with Client(cluster) as client:
        stored, zero = in_regions.data, client.scatter(np.zeros(1, image.dtype))
        for source in (stored.persist(), stored.map_blocks(np.add, zero, meta=stored)):
            [labels] = chunking.compute(nq.segment(source, members=MEMBERS).labels)
            np.testing.assert_array_equal(labels, expected)


def test_a_worker_may_die_midway(cluster, store, out, tmp_path, assert_same):
    fuse = tmp_path / "fuse"

    def die_once(block, block_id=None):
        if block_id == (1, 1, 0) and fuse.exists():
            fuse.unlink()
            os._exit(9)
        return block

    source = nq.load(store).data
    with Client(cluster):
        result = nq.segment(source.map_blocks(die_once, meta=source), members=MEMBERS)
        fuse.touch()
        result.save(out)
    assert not fuse.exists()
    assert_same(nq.load_result(out), nq.segment(store, members=MEMBERS))


@pytest.mark.parametrize("role", ["scan", "mask", "label map"])
@pytest.mark.parametrize("is_meanwhile", [False, True])
def test_an_old_fit_is_not_put_on_new_voxels(role, is_meanwhile, store, image, out):
    zarr.create_array(other := store.with_name("other.zarr"), data=(image > 0).view(np.uint8))
    result = {
        "scan": lambda: nq.segment(nq.load(store), members="fcm"),
        "mask": lambda: nq.segment(store, mask=other, members="fcm"),
        "label map": lambda: nq.combine({"a": other, "b": other}),
    }[role]()
    changed = zarr.open_array(store if role == "scan" else other)

    def rewrite(*_):
        changed[:20] = 0

    is_meanwhile or rewrite()
    with pytest.raises(OSError, match=r"\.zarr has changed since it was opened"):
        result.save(out, progress=rewrite if is_meanwhile else None)
    assert not out.exists()
