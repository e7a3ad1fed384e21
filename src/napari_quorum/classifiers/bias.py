from dataclasses import dataclass

from napari_quorum.classifiers.base import Classifier


@dataclass(frozen=True, kw_only=True)
class BCFCM(Classifier):
    """BCFCM."""

    id = "bcfcm"
    title = "BCFCM"


@dataclass(frozen=True, kw_only=True)
class BCFCM_WA(Classifier):
    """BCFCM_WA."""

    id = "bcfcm_wa"
    title = "BCFCM_WA"


@dataclass(frozen=True, kw_only=True)
class CLIC(Classifier):
    """CLIC."""

    id = "clic"
    title = "CLIC"
