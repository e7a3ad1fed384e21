"""Default runs, scored against references over the whole image.

Each bar lies a little under the measured score, so that a loss of accuracy fails a test.
"""

import pytest
from support.heads import dice

import napari_quorum as nq


@pytest.fixture(scope="module")
def brainweb(data):
    result = nq.segment(data / "brainweb/bw_pn3_rf20_t1.nii.gz")
    return result.labels, nq.load(data / "brainweb/bw_truth.nii.gz").data


def test_the_tissues_of_the_simulated_brainweb_head(brainweb):
    labels, reference = brainweb
    csf, gm, wm = (dice(labels == label, reference == label) for label in (1, 2, 3))
    assert csf > 0.81
    assert gm > 0.93
    assert wm > 0.935
    assert dice(labels > 0, reference > 0) > 0.968


@pytest.mark.xfail(
    strict=True,
    reason="Version 0.2 reached these bars with a mask that was tuned on BrainWeb. Its reference "
    "leaves out the dura under the crown, and has CSF in the skull base. Our mask does not.",
)
@pytest.mark.parametrize(("highest", "least"), [(1, 0.85), (3, 0.975)], ids=["CSF", "mask"])
def test_the_outline_of_the_simulated_brainweb_head(brainweb, highest, least):
    assert dice(*((each > 0) & (each <= highest) for each in brainweb)) >= least


def test_the_brain_of_the_real_colin27_head(data):
    result = nq.segment(data / "scans/t1_head_colin27.nii.gz")
    stripped = nq.load(data / "scans/t1_brain_colin27.nii.gz").data > 0
    assert result.contrast == "T1"
    assert dice(result.labels > 1, stripped) > 0.945  # GM and WM


def test_the_lesions_of_a_real_flair_against_its_manual_lesion_mask(data):
    """The bar is low: these lesions are small and faint, and hold 1.2 mL in all."""
    result = nq.segment(data / "scans/ms_patient07/flair.nii.gz")
    lesions = nq.load(data / "scans/ms_patient07/lesions.nii.gz").data > 0
    assert result.contrast == "FLAIR"
    assert dice(result.labels == 4, lesions) > 0.18
