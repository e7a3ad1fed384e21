site_name: napari-quorum
site_description: Segment brain MR scans with an ensemble of fuzzy classifiers
use_directory_urls: false  # so that the site also opens from disk
exclude_docs: "*.py"

nav:
  - Home: index.md
  - walkthrough.md
  - Guides:
      - segmenting.md
      - correcting.md
      - mni.md
      - studies.md
      - ageing-study.md
      - ensembles.md
      - evaluation.md
      - other-images.md
      - large-volumes.md
      - scripting.md
      - own-classifier.md
  - Methods and evidence:
      - methods.md
      - model-card.md
      - performance.md
      - papers.md
  - Reference:
      - viewer.md
      - command-line.md
      - classifiers.md
      - files.md
      - saved-runs.md
      - study-files.md
      - quality.md
      - samples.md
      - glossary.md
      - api.md
  - For developers:
      - architecture.md

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
      inline_syntax: [dollar]
      block_syntax: [dollar]
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 4

hooks: [tools/site/equations.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            extensions: [tools/site/docstrings.py]
            heading_level: 3
            members: false  # docs/api.md names the public members of each class
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false
