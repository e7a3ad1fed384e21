"""Read NIfTI, Analyze, MGH, MINC, AFNI and PAR/REC through nibabel, and write NIfTI."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.brikhead import parse_AFNI_header
from nibabel.imageclasses import all_image_classes
from nibabel.openers import ImageOpener
from nibabel.spatialimages import SpatialImage

from napari_quorum.core.arrays import Array
from napari_quorum.core.orientation import Reorientation
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.errors import Unusable
from napari_quorum.io.limits import MAX_HEADER_BYTES, check_header, check_memory, describe_shape
from napari_quorum.io.names import files_of, sibling, split_name

_WRITTEN_AT_ONCE = 2**21
"""In bytes. Each call of the compressor lets another thread run, but then waits for its turn."""
_GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
)
"""Only these fields of a NIfTI header are kept. Its text and extensions can identify a patient."""
_LABEL_INTENTS = (1002, 1003)  # label, and NeuroNames index
_MM_BY_UNIT_CODE = {1: 1000.0, 3: 0.001}
_MAX_UNCHECKED_BYTES = 2**27
"""A larger image is read only after the file's length is checked, which costs an extra pass."""


def files(path: Path) -> list[Path]:
    """List the file or the pair, and any .mat file in which SPM keeps an Analyze affine."""
    return [*files_of(path), *filter(None, [_mat(path)])]


def _mat(path: Path) -> Path | None:
    mat = sibling(path, ".mat") if split_name(path)[1] in (".hdr", ".img") else None
    return mat if mat and mat.is_file() else None


def _read_mat(path: Path) -> bytes:
    """Read a .mat file of limited size. Both the file and its variables may be compressed."""
    from scipy.io import whosmat

    with _unzipped(path) as stream:
        content: bytes = stream.read(MAX_HEADER_BYTES + 1)
    check_header(path.name, len(content))
    variables = whosmat(io.BytesIO(content)) if content else ()
    check_header(path.name, sum(8 * math.prod(shape) for _, shape, _ in variables))
    return content


def read(path: Path) -> Volume:
    """Read the whole image. Refuse it if the file holds fewer voxels than its header claims."""
    halves = files_of(path)
    first, last = halves[0], halves[-1]  # the header's file and the voxels' file
    with _unzipped(first) as stream:
        start = stream.read(1024 if first == last else MAX_HEADER_BYTES + 1)
    check_header(first.name, len(start))
    with _unzipped(last) as voxels:
        image = _open(path, start, voxels)
        _check_memory(image, last.name)
        check_header(last.name, getattr(image.dataobj, "offset", 0))
        if _bytes_of(image) > _MAX_UNCHECKED_BYTES:
            _check_length(image, voxels, last)
        try:
            volume = from_nibabel(image, split_name(path)[0])
        except Exception:
            voxels.seek(0)  # the check below then reads up to the damage, and describes it
            raise
        finally:
            _check_length(image, voxels, last)
    if isinstance(image, nib.MGHImage) and start[28:30] == bytes(2):  # nibabel hides goodRASFlag
        return replace(volume, grid=replace(volume.grid, header={"guessed": True}))
    return volume


def _unzipped(path: Path) -> Any:
    """Open a file that may be compressed. ISA-L is several times as fast as nibabel's gzip."""
    return igzip.open(path) if path.suffix.lower() in (".gz", ".mgz") else ImageOpener(str(path))


def _open(path: Path, start: bytes, voxels: IO[bytes]) -> Any:
    """Make a nibabel image from the bytes at the ``start`` of the header, and a stream of voxels.

    This replaces `nibabel.load`, which does not find suffixes in mixed case, or pairs of which
    only one half is compressed.
    """
    kinds: list[Any] = all_image_classes
    for kind in kinds:
        recognizes = getattr(kind.header_class, "may_contain_header", bool)
        if split_name(path)[1] in kind.valid_exts and recognizes(start[:1024]):
            break
    else:
        raise OSError("it does not begin with an image header")
    if not issubclass(kind, SpatialImage):
        raise Unusable(
            f"{path.name} is a CIFTI file, which holds values on a surface and no grid of "
            "voxels; use the scan that it was made from."
        )
    header: io.IOBase = io.BytesIO(start)
    if issubclass(kind, nib.Nifti1Pair):  # open it as a pair, so that no extension is read
        header = io.BytesIO(start[: kind.header_class.sizeof_hdr])
        kind = nib.Nifti2Pair if kind in (nib.Nifti2Pair, nib.Nifti2Image) else nib.Nifti1Pair
    elif split_name(path)[1] in (".par", ".rec", ".head", ".brik"):
        text = io.StringIO(start.decode("latin-1"), newline=None).read()  # it may hold an accent
        header = io.StringIO(
            _with_afni_affine(text.strip()) if ".head" in kind.valid_exts else text
        )
    elif kind is nib.Minc1Image:  # nibabel reads all of it when opening it
        check_memory(path.name, [voxels.seek(0, io.SEEK_END) // 8], 8)
        voxels.seek(0)
    mat = _mat(path) if issubclass(kind, nib.Spm99AnalyzeImage) else None
    affines = io.BytesIO(_read_mat(mat) if mat else b"")
    file_map = kind.make_file_map({"header": header, "image": voxels, "mat": affines})
    if kind is nib.Minc2Image:  # h5py opens the file by its name
        file_map["image"].filename = str(path)
    return kind.from_file_map(file_map, mmap=False)


def _with_afni_affine(text: str) -> str:
    """Add the affine attribute that nibabel needs. Old AFNI and other programs leave it out."""
    info = parse_AFNI_header(io.StringIO(text))
    if "IJK_TO_DICOM_REAL" in info:
        return text
    matrix, world_axes = np.zeros((3, 4)), np.array(info["ORIENT_SPECIFIC"][:3]) // 2
    matrix[world_axes, range(3)], matrix[world_axes, 3] = info["DELTA"][:3], info["ORIGIN"][:3]
    values = " ".join(map(str, matrix.ravel()))
    attribute = f"type = float-attribute\nname = IJK_TO_DICOM_REAL\ncount = 12\n{values}"
    return f"{text}\n\n{attribute}\n"


def _bytes_of(image: Any) -> int:
    return math.prod(map(int, image.shape)) * int(image.get_data_dtype().itemsize)


def _check_length(image: Any, voxels: IO[bytes], path: Path) -> None:
    if isinstance(image, nib.Minc1Image):  # the NetCDF or HDF5 reader checks the length
        return
    needed, offset = _bytes_of(image), getattr(image.dataobj, "offset", 0)
    if path.suffix.lower() in (".gz", ".mgz", ".bz2"):
        # Seeking to the end allocates no memory, and also verifies the checksum.
        held = voxels.seek(offset + needed + MAX_HEADER_BYTES + 1) - offset
        check_header(path.name, held - needed)
    else:
        held = path.stat().st_size - offset
    if held < needed:
        raise OSError(
            f"it is truncated, as its header claims {describe_shape(image.shape)} voxels "
            f"({needed:,} bytes) and it holds {max(held, 0):,} bytes"
        )


def _spatial_axes(image: Any) -> slice:
    return slice(-3, None) if isinstance(image, nib.Minc1Image) else slice(3)


def _check_memory(image: Any, name: str) -> None:
    shape = [int(n) for n in image.shape]
    if len(shape) < 2 or min(shape) < 1:
        raise OSError(f"its header gives the shape {describe_shape(shape)}")
    spatial = shape[_spatial_axes(image)]
    is_scaled = (getattr(image.dataobj, "slope", 0), getattr(image.dataobj, "inter", 0)) != (1, 0)
    itemsize = 8 if is_scaled else image.get_data_dtype().itemsize
    check_memory(name, spatial, itemsize * math.prod(shape) // math.prod(spatial))


def from_nibabel(image: Any, name: str = "image") -> Volume:
    """Read a nibabel image into a Volume, with its spatial axes first and any RGB axis last."""
    grid = _grid_of(image, name)
    data = np.asarray(image.dataobj)
    spatial = range(data.ndim)[_spatial_axes(image)]
    data = np.moveaxis(data, spatial, range(len(spatial)))
    if is_rgb := data.dtype.names is not None:
        data = np.stack([data[color] for color in "RGB"], axis=-1)
    is_labels = "nifti" in grid.header and image.header["intent_code"] in _LABEL_INTENTS
    return Volume(data, grid, name, is_rgb=is_rgb, is_labels=is_labels)


def _grid_of(image: Any, name: str) -> Grid:
    header = image.header
    affine = np.array(header.get_best_affine() if image.affine is None else image.affine, float)
    kept: dict[str, Any] = {}
    if isinstance(header, nib.Nifti1Header):
        fields = {key: np.nan_to_num(header[key]).tolist() for key in _GEOMETRY_FIELDS}
        kept = {"nifti": fields, "nifti2": isinstance(header, nib.Nifti2Header)}
        has_form = fields["qform_code"] or fields["sform_code"]
        kept["guessed"] = not has_form or _forms_are_mirrored(fields, image.shape)
        affine[:3] *= _MM_BY_UNIT_CODE.get(fields["xyzt_units"] % 8, 1)
    elif isinstance(header, nib.AnalyzeHeader):
        kept["guessed"] = np.array_equal(affine, header.get_best_affine())
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise Unusable(
            f"The affine of {name} is singular or not finite, so its voxels have no position; "
            "repair the header or convert the scan again."
        )
    shape = tuple(map(int, image.shape[_spatial_axes(image)]))
    spacing = tuple(nib.affines.voxel_sizes(affine)[: len(shape)].tolist())
    return Grid(shape, spacing, affine, kept)


def _forms_are_mirrored(fields: dict[str, Any], shape: tuple[int, ...]) -> bool:
    """Return whether the qform and the sform disagree on left and right.

    Programs differ in which of the two they use, so the sides are then unknown.
    A qform is a rotation, with a mirror if pixdim[0] is -1. A single slice has no handedness.
    """
    if not (fields["qform_code"] and fields["sform_code"]) or min((*shape, 1)[:3]) == 1:
        return False
    sform = [fields[f"srow_{axis}"][:3] for axis in "xyz"]
    return bool((np.linalg.det(sform) < 0) != (fields["pixdim"][0] < 0))


def write_nifti(path: Path, data: Array, grid: Grid, labels: bool = False) -> None:
    """Write the voxels without scaling, with a header that holds only the geometry of ``grid``."""
    with nifti_writer(path, grid, labels) as write:
        write(data)


def nifti_axes(grid: Grid) -> Reorientation:
    """If the grid names its axes, they are reordered so that NIfTI's first axis is x."""
    return Reorientation.by_name(grid.axes or "xyz"[: len(grid.shape)], "xyz")


@contextmanager
def nifti_writer(path: Path, grid: Grid, labels: bool) -> Iterator[Callable[[Array], None]]:
    """Give a function that takes an image whole, or as slabs along the last of its `nifti_axes`."""
    is_packed = path.suffix.lower() == ".gz"
    with path.open("wb") as file, RepeatableGzip(file) if is_packed else file as stream:

        def write(data: Array) -> None:
            if not stream.tell():
                _header(data, grid, labels).write_to(stream)
            planes = nifti_axes(grid).apply(data).T
            native = data.dtype.newbyteorder("=")
            step = max(_WRITTEN_AT_ONCE // planes[0].nbytes, 1)
            for start in range(0, len(planes), step):
                stream.write(
                    np.ascontiguousarray(planes[start : start + step], native).data.cast("B")
                )

        yield write


def _header(data: Array, grid: Grid, labels: bool) -> Any:
    step = nifti_axes(grid)
    shape = [grid.shape[axis] for axis in step.order]
    if further := data.shape[len(shape) :]:  # time is the fourth axis, even for one slice
        shape = [*shape, 1][:3] + list(further)
    is_wide = grid.header.get("nifti2") or max(shape) > np.iinfo(np.int16).max
    header: Any = nib.Nifti2Header() if is_wide else nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(data.dtype)
    header.set_slope_inter(1, 0)
    header.set_intent("label" if labels else "none")
    if "nifti" in grid.header:
        for key in _GEOMETRY_FIELDS:
            header[key] = grid.header["nifti"][key]
    elif grid.affine is not None and grid.sides_known:
        header.set_sform(grid.affine, space := grid.header.get("space", "scanner"))
        header.set_qform(grid.affine, space)
        if not np.allclose(header.get_qform(), grid.affine, atol=1e-3):  # a qform has no shear
            header["qform_code"] = 0
        header.set_xyzt_units("mm")
    elif grid.spacing is not None:
        header["pixdim"][1 : 1 + len(grid.spacing)] = np.take(grid.spacing, step.order)
        header.set_xyzt_units("mm")
    return header


class RepeatableGzip(igzip.IGzipFile):
    """A fast gzip writer that gives the same bytes for the same data, as checksums need.

    ISA-L hashes its own memory address with the start of a stream, which changes about one file in
    2,000. It does not do so if the first few bytes are flushed by themselves.
    """

    _FIRST_BYTES = 8
    offset: int

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__("", "wb", 1, file, mtime=0)  # type: ignore[no-untyped-call]

    def write(self, data: Any) -> int:
        write: Callable[[Any], int] = super().write
        if self.offset or not data:
            return write(data)
        first = write(data[: self._FIRST_BYTES])
        self.flush()
        return first + write(data[self._FIRST_BYTES :])
