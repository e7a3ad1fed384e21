name: napari-quorum
# The same as the name: napari titles a dock by one or the other, and would open it twice.
display_name: napari-quorum
categories: [Segmentation, Visualization, IO]
contributions:
  commands:
    - id: napari-quorum.run
      title: Segment with an ensemble
      python_name: napari_quorum.viewer.widgets.run:RunWidget
    - id: napari-quorum.combine
      title: Combine label layers
      python_name: napari_quorum.viewer.widgets.combine:CombineWidget
    - id: napari-quorum.metrics
      title: Explore a result
      python_name: napari_quorum.viewer.dock.panel:MetricsDock
    - id: napari-quorum.planes
      title: Show the other planes
      python_name: napari_quorum.viewer.dock.planes:PlanesDock
    - id: napari-quorum.study
      title: Review a study
      python_name: napari_quorum.viewer.dock.study:StudyDock
    - id: napari-quorum.read
      title: Open a scan, a label map or a saved result
      python_name: napari_quorum.viewer.reader:get_reader
    - id: napari-quorum.write
      title: Save a layer on its scan's grid
      python_name: napari_quorum.viewer.writer:write_layer
    - id: napari-quorum.phantom_2d
      title: Open the 2-D phantom
      python_name: napari_quorum.viewer.sample_data:phantom_2d
    - id: napari-quorum.phantom_3d
      title: Open the 3-D phantom
      python_name: napari_quorum.viewer.sample_data:phantom_3d
    - id: napari-quorum.brain
      title: Open the simulated brain
      python_name: napari_quorum.viewer.sample_data:brain
  widgets:
    - {command: napari-quorum.run, display_name: Run, tabify: true}
    - {command: napari-quorum.combine, display_name: Combine, tabify: true}
    - {command: napari-quorum.metrics, display_name: Metrics, tabify: true}
    - {command: napari-quorum.planes, display_name: Planes, default_dock_area: bottom}
    - {command: napari-quorum.study, display_name: Study, default_dock_area: top}
  menus:
    napari/layers/segment:
      - command: napari-quorum.run
      - command: napari-quorum.combine
  readers:
    - command: napari-quorum.read
      accepts_directories: true
      filename_patterns: [
        "*.nii", "*.nii.gz", "*.nii.bz2", "*.hdr", "*.hdr.gz", "*.hdr.bz2", "*.img", "*.img.gz",
        "*.img.bz2", "*.mgh", "*.mgh.gz", "*.mgz", "*.mnc", "*.mnc.gz", "*.mnc.bz2", "*.head",
        "*.brik", "*.brik.gz", "*.brik.bz2", "*.par", "*.rec", "*.tif", "*.tiff", "*.zarr",
        "*.companion.ome", "*.dcm", "*.ima", "*run.json",
      ]
  writers:
    # One writer of two types, which npe2 ranks after napari's own. It takes any command that
    # starts with "napari" for one of napari's, and would give us the layers of a saved folder.
    - command: napari-quorum.write
      display_name: On the scan's grid
      layer_types: ["image?", "labels?"]
      filename_extensions: [.nii.gz, .nii, .ome.zarr, .ome.tif]
  sample_data:
    - {command: napari-quorum.phantom_2d, key: phantom_2d, display_name: 2-D phantom (4 classes)}
    - {command: napari-quorum.phantom_3d, key: phantom_3d, display_name: 3-D phantom}
    - {command: napari-quorum.brain, key: brain, display_name: Simulated brain (MNI152)}
