from dataclasses import dataclass

from napari_quorum.classifiers.base import Classifier


@dataclass(frozen=True, kw_only=True)
class FCM(Classifier):
    """FCM."""

    id = "fcm"
    title = "FCM"


@dataclass(frozen=True, kw_only=True)
class PCM(Classifier):
    """PCM."""

    id = "pcm"
    title = "PCM"


@dataclass(frozen=True, kw_only=True)
class PFCM(Classifier):
    """PFCM."""

    id = "pfcm"
    title = "PFCM"


@dataclass(frozen=True, kw_only=True)
class HPFCM(Classifier):
    """HPFCM."""

    id = "hpfcm"
    title = "HPFCM"
