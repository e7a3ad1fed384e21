from dataclasses import dataclass

from napari_quorum.classifiers.base import Classifier


@dataclass(frozen=True, kw_only=True)
class FCM_S1(Classifier):
    """FCM_S1."""

    id = "fcm_s1"
    title = "FCM_S1"


@dataclass(frozen=True, kw_only=True)
class FRBS(Classifier):
    """FRBS."""

    id = "frbs"
    title = "FRBS"


@dataclass(frozen=True, kw_only=True)
class MFCM(Classifier):
    """MFCM."""

    id = "mfcm"
    title = "MFCM"


@dataclass(frozen=True, kw_only=True)
class SFCM(Classifier):
    """SFCM."""

    id = "sfcm"
    title = "SFCM"


@dataclass(frozen=True, kw_only=True)
class SKFCM(Classifier):
    """SKFCM."""

    id = "skfcm"
    title = "SKFCM"
