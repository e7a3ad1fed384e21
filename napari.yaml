name: napari-quorum
display_name: Quorum
