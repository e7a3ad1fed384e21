"""The terms that a study's page explains. They cover its columns, its legends and all flags."""

TERMS = {
    "Flag": "A sentence that asks you to look at a scan. Atrophy or surgery can raise one too.",
    "Rank": "1 is the worst. Scans without a result come first, and then those with most flags.",
    "Verdict": "A reviewer's pass or fail, from napari-quorum view.",
    "The study's median": "That of the scans with the same contrast and a similar voxel size.",
    "CSF, GM and WM": "Cerebrospinal fluid, grey matter and white matter.",
    "GM/WM": "The volume of GM divided by that of WM.",
    "Lesion": "Any abnormal tissue. It is no diagnosis.",
    "Class and label": "A class is a tissue or a range of intensities. A label is a voxel's class.",
    "Mask": "The voxels that were segmented. In a whole head, this is the inside of the skull.",
    "ICV, or intracranial mL": "The intracranial volume. It is that of the mask in a whole head.",
    "Brain share": "The fraction of the mask that is GM, WM or Lesion. It falls with age.",
    "Outliers": "Voxels of the mask that fit no class. They are in no class's volume.",
    "Brain mode": "The segmentation of an MR scan of a brain, which uses its anatomy.",
    "Plain clustering": "The segmentation of any other image, by its intensities alone.",
    "Members": "The classifiers that vote on each voxel. A member's centres are the typical "
    "intensities of its classes.",
    "Mild and strong disagreement": "The members' votes on a voxel differ a little, or a lot. The "
    "table has the fraction of the mask with strong disagreement.",
    "Settings": "The options of a run. Theta is the limit between mild and strong disagreement, "
    "and the rule combines the votes. Bias correction removes slow changes of brightness, and "
    "denoising filters the noise. Channels are the images that are segmented together. Assumptions "
    "are each member's preprocessing and its use of the anatomy.",
    "T1, T2, PD and FLAIR": "The MR contrasts that brain mode knows. They are structural scans.",
    "CJV": "The coefficient of joint variation. It is high if GM and WM have similar intensities.",
    "Noise": "The noise in WM, relative to the contrast between the tissues.",
    "Sharpness": "One over the width of the blur, per mm.",
    "Ghosting": "The strength of a ghost: a faint, shifted copy of the head, often from motion.",
    "Atlas": "An average head, which is warped to fit each scan.",
    "Atlas fit": "The fraction of the brain's variance that the warped atlas explains.",
    "WM at the mask's edge": "It is high if the mask or the field of view cuts through the brain.",
    "SNR and CNR": "The ratio of signal to noise, and that of the contrast of GM and WM to noise.",
    "Dice": "The overlap of a class with your reference labels, from 0 to 1.",
    "Header": "The part of a scan's file that states its voxel size and its orientation.",
    "Derivatives": "The copies of a result's maps that are named by the rules of BIDS.",
    "R, L, A and P": "The patient's right and left, anterior and posterior.",
}
