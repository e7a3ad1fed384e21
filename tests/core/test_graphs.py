"""The lazy graphs against NumPy, for any chunks, and the number of tasks that they need."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from support.tasks import counting_tasks

from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.chunks import compute
from napari_quorum.core.graphs import passes
from napari_quorum.core.graphs.fusion import fuse
from napari_quorum.core.graphs.layer import ChunkLayer, from_boxes
from napari_quorum.core.graphs.selection import rechunk
from napari_quorum.core.orientation import Reorientation
from napari_quorum.core.views import cut, stack, view

IMAGE = np.random.default_rng(0).integers(0, 100, (7, 9, 8))


def sizes(length):
    cuts = st.sets(st.integers(1, length - 1), max_size=3)
    return cuts.map(lambda at: tuple(np.diff([0, *sorted(at), length]).tolist()))


CHUNKS = st.tuples(*map(sizes, IMAGE.shape))
HALOS = st.tuples(*[st.integers(0, 4)] * 3)
ORDERS = st.permutations(range(3)).map(tuple)
MAX_TASKS = st.sampled_from([1, 4, passes.MAX_TASKS])


def indices(shape):
    return st.tuples(*(st.slices(n) | st.integers(-n, n - 1) for n in shape))


def stored(chunks, image=IMAGE):
    """As from a file, so that a pass may be divided into regions."""
    return from_boxes(image.__getitem__, da.empty(image.shape, chunks=chunks).chunks, image.dtype)


def local_sums(image, halo):
    return ndimage.correlate(image, np.ones(2 * np.array(halo) + 1, int), mode="constant")


def summed(images, halo):
    def function(block):
        block.outputs[0][...] = local_sums(sum(block.inputs), halo)[block.core]
        return int(block.outputs[0].sum())

    (sums,), total = map_blocks(function, images, [int], shape=(9, 9, 9), halo=halo, merge=sum)
    return sums, total


@settings(max_examples=40)
@given(CHUNKS, CHUNKS, HALOS, MAX_TASKS, indices(IMAGE.shape))
def test_halos_in_a_fused_graph_give_what_numpy_gives(chunks, others, halo, most, index):
    once = local_sums(3 * IMAGE, halo)
    twice = local_sums(once + IMAGE, halo[::-1])
    first, _ = summed([stored(chunks), 2 * stored(others)], halo)
    second, total = summed([first, stored(chunks)], halo[::-1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "MAX_TASKS", most)
        found = compute(second, total, cut(first, index), cut(stored(others), index), first.max())
    expected = twice, twice.sum(), once[index], IMAGE[index], once.max()
    assert all(map(np.array_equal, found, expected))


@given(CHUNKS, HALOS, indices(IMAGE.shape))
def test_dask_can_slice_and_compute_the_arrays_by_itself(chunks, halo, index):
    sums, total = summed([stored(chunks)], halo)
    expected = local_sums(IMAGE, halo)
    assert np.array_equal(sums[3].compute(), expected[3])
    assert np.array_equal(cut(sums, index).compute(), expected[index])
    assert total.compute() == expected.sum()


@settings(max_examples=100)
@given(CHUNKS, indices(IMAGE.shape), st.data())
def test_a_view_is_what_numpy_selects(chunks, index, data):
    order = data.draw(st.permutations(range(IMAGE[index].ndim)))
    expected, lazy = IMAGE[index].transpose(order), view(stored(chunks), index, order)
    assert lazy.shape == expected.shape
    assert np.array_equal(compute(lazy)[0], expected)


@settings(max_examples=100)
@given(CHUNKS, ORDERS, st.sets(st.integers(0, 2)), st.data())
def test_a_cut_along_the_old_axes_is_the_cut_along_the_new_ones(chunks, order, backwards, data):
    step = Reorientation(order, tuple(backwards))
    index = data.draw(indices(step.apply(IMAGE).shape))
    [found] = compute(step.cut(step.apply(stored(chunks)), index))
    assert np.array_equal(found, step.apply(IMAGE)[index])


@given(CHUNKS, CHUNKS)
def test_rechunking_keeps_the_voxels(old, new):
    lazy = rechunk(stored(old), new)
    assert lazy.chunks == new
    assert np.array_equal(compute(lazy)[0], IMAGE)


def test_a_stack_gives_its_rows_back_until_it_is_changed():
    rows = [stored(3), -stored(3)]
    both = stack(rows)
    assert both[-1] is rows[1]
    assert np.array_equal(
        np.where(both > 0, both, 1 - both)[:, 2], [IMAGE[2].clip(1), IMAGE[2] + 1]
    )
    both[1, 0] = 7
    assert (both[1][0] == 7).all()


def test_a_slice_of_a_large_volume_makes_only_its_own_tasks(monkeypatch):
    made, make = [], ChunkLayer.__getitem__
    monkeypatch.setattr(ChunkLayer, "__getitem__", lambda *a: made.append(a) or make(*a))
    sums, _ = summed([stored(8, np.broadcast_to(1, (240,) * 3))], (1, 1, 1))
    flipped = stack([view(sums, [slice(None, None, -1)])])
    assert flipped[0, 20, 20, 20].compute() == compute(cut(flipped, (0, 20, 20, 20)))[0] == 27
    assert len(made) < 200 < sums.npartitions / 100


def test_all_values_of_a_chunk_are_collected_by_one_task():
    image = stored(2)
    sums, total = summed([image], (0, 0, 0))
    cuts = [cut(each, (i,)) for each in (image, sums + 1, sums > 5) for i in range(7)]
    with counting_tasks() as counts:
        compute(total, *cuts, sums)
    assert image.npartitions < sum(counts) < 1.1 * image.npartitions


def test_a_halo_costs_two_tasks_for_each_chunk_however_many_passes_use_it():
    image = stored(2)
    with counting_tasks() as counts:
        compute(*(summed([image], (1, 1, 1))[1] for _ in range(3)))
    assert 2 * image.npartitions < sum(counts) < 3.1 * image.npartitions


def test_an_input_in_memory_is_never_divided_into_regions(monkeypatch):
    """Each region would carry the whole graph, and with it the whole image."""
    monkeypatch.setattr(passes, "MAX_TASKS", 4)
    for image, is_divided in ((stored(2), True), (da.from_array(IMAGE, 2), False)):
        with counting_tasks() as counts:
            assert compute(summed([image], (0, 0, 0))[1])[0] == IMAGE.sum()
        assert (sum(counts) < 10) == is_divided


@given(st.lists(st.sets(st.integers(0, 30), max_size=3), min_size=1, max_size=30), st.data())
def test_fusing_any_graph_keeps_its_results_and_runs_each_task_once(needs, data):
    keys, calls = [(f"layer{i % 7}", i) for i in range(len(needs))], []

    def add(own, *others):
        calls.append(own)
        return hash((own, *others))

    graph = {
        key: Task(key, add, i, *(TaskRef(keys[j]) for j in sorted(needs[i]) if j < i))
        for i, key in enumerate(keys)
    }
    wanted = data.draw(st.lists(st.sampled_from(keys), min_size=1, unique=True))
    expected, ran = dask.get(cull(graph, wanted)[0], wanted), sorted(calls)
    calls.clear()
    assert dask.get(*fuse(graph, wanted)) == expected
    assert sorted(calls) == ran
