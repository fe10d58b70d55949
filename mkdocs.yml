site_name: omdjax
theme:
  name: material
  font: false
exclude_docs: "*.py"
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - choosing.md
  - potentials.md
  - optax.md
  - methods.md
  - layers.md
  - solving.md
  - simulation.md
  - online.md
  - games.md
  - applications.md
  - derivatives.md
  - extending.md
  - limits.md
  - internals.md
  - performance.md
  - api.md
