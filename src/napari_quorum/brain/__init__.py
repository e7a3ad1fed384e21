"""Find the brain in an MR scan of a head."""

from napari_quorum.brain.mask import brain_mask, mask_for_contrast

__all__ = ["brain_mask", "mask_for_contrast"]
