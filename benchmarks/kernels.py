"""Each hot loop of the labelling pass: its vector instructions, and its cost beside its memory's.

The loops are timed on one thread as the pass calls them on BrainWeb 1 mm. "Reading" is the time
that NumPy's `max` takes over as many float32 as the loop's rows hold in the voxels that it visits.
With the argument "counted", the kernels' helpers are compiled without Numba's ``_nrt=False``.
"""

import os
import re
import sys
import tempfile
import time
from collections import defaultdict

# Code from Numba's cache cannot be inspected.
cache = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = cache.name


def main():
    import dask
    import numpy as np
    from common import BRAINWEB, print_table, seconds

    if "counted" in sys.argv:
        from numba import extending

        register = extending.register_jitable
        extending.register_jitable = lambda _nrt, **options: register(**options)

    import napari_quorum as nq
    from napari_quorum.kernels import features
    from napari_quorum.kernels import memberships as kernels
    from napari_quorum.kernels.lanes import WIDTH

    result, calls, repeats = nq.segment(BRAINWEB, 3), defaultdict(list), 5

    def rows_in(argument):
        if isinstance(argument, tuple):
            return sum(map(rows_in, argument))
        is_voxels = np.size(argument) > 1000 and argument.dtype == np.float32
        return argument.size // argument.shape[-1] if is_voxels else 0

    def timed(kernel):
        def call(groups, *arguments):
            start = time.perf_counter()
            kernel(groups, *arguments)
            took = time.perf_counter() - start
            calls[kernel].append((took, len(groups) * WIDTH, rows_in(arguments)))

        return call

    for module in (features, kernels):
        for name, kernel in vars(module).copy().items():
            if not name.startswith("_") and hasattr(kernel, "py_func"):
                setattr(module, name, timed(kernel))
    with dask.config.set(num_workers=1):
        for _ in range(repeats):
            result.fitted.label(list(result.members), {}, "majority")

    block = np.ones(2**21, np.float32)
    per_value, rows = seconds(block.max, 51) / block.size, []
    for kernel, each in calls.items():
        took, voxels, n_rows = np.transpose(each)
        code = kernel.inspect_asm(kernel.signatures[0])
        wide = re.findall(r"^\s*\w+\s.*\b([yz]mm|v(?=\d+\.4s))", code, re.MULTILINE)
        rows.append(
            (
                f"`{kernel.__name__}`",
                f"{1e3 * took.sum() / repeats:.1f}",
                f"{1e9 * took.sum() / voxels.sum():.2f}",
                f"{1e9 * per_value * (n_rows @ voxels) / voxels.sum():.2f}",
                f"{len(wide)} {max(wide, default='')}",
            )
        )
    rows.sort(key=lambda row: -float(row[1]))
    print_table(("Kernel", "ms a run", "ns a voxel", "Reading, ns", "Vector instructions"), rows)
    print(f"In all: {sum(float(row[1]) for row in rows):.0f} ms")


if __name__ == "__main__":
    main()
