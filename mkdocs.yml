site_name: leastwise
site_description: Accurate, fast least squares, with every algorithm a plugin and every answer checked.
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
markdown_extensions: [tables, pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [core, problems, reports]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_labels: false
            show_if_no_docstring: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_", "^__call__$"]
nav:
  - Choosing a method: index.md
  - Solving:
      - linear.md
      - bounded.md
      - nonlinear.md
      - sparse.md
      - scaling.md
  - Fitting:
      - fitting.md
      - formulas.md
      - batches.md
      - approximation.md
      - command-line.md
      - migrating.md
  - Algorithms:
      - algorithms/linear.md
      - algorithms/bounded.md
      - algorithms/nonlinear.md
      - algorithms/varpro.md
  - Comparing:
      - comparing.md
      - report.md
      - problems.md
      - asv.md
      - accuracy.md
      - performance.md
  - Extending:
      - plugins.md
      - hooks.md
      - linalg.md
      - architecture.md
  - Reference:
      - api.md
      - formats/problem.md
      - formats/suite.md
      - formats/results.md
