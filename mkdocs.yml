site_name: dopa
strict: true
use_directory_urls: false  # so that the built manual opens from the disk
exclude_docs: |
  hooks.py
  __pycache__
theme:
  name: readthedocs
  highlightjs: false  # it would load from another host
hooks: [docs/hooks.py]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            docstring_options: {warn_missing_types: false}
nav:
  - index.md
  - concepts.md
  - Tutorials: [tutorial.md, tutorial-tables.md, tutorial-research.md]
  - Manual:
      - configuration.md
      - environments.md
      - libraries.md
      - networks.md
      - agents.md
      - research.md
      - labs.md
      - control.md
      - offline.md
      - references.md
      - hard-problems.md
      - checkpoints.md
      - policies.md
      - callbacks.md
      - logging.md
      - scores.md
      - results.md
      - performance.md
      - gpu.md
      - scaling.md
      - clusters.md
      - combining.md
      - from-dopamine.md
      - troubleshooting.md
  - Reference: [api.md, gin.md]
  - Development: [contributing.md, architecture.md]
