site_name: tinygrad_nn
site_description: A readable autograd engine that draws its graphs, checks its gradients and compiles training steps

exclude_docs: "*.py"

nav:
  - Home: index.md
  - For students:
      - tutorial.md
      - drawing.md
      - gallery.md
      - playground.md
      - engine.md
  - For scientists:
      - numpy.md
      - scipy.md
      - transforms.md
      - loops.md
      - checking.md
      - adding-an-op.md
  - For training networks:
      - nn.md
      - optim.md
      - Using jit: jit.md
      - Training with fit: training.md
      - checkpoints.md
      - export.md
      - datasets.md
      - estimators.md
  - For contributors:
      - compiler.md
  - Reference:
      - coming-from.md
      - examples.md
      - performance.md
      - api.md
      - limits.md

theme:
  name: readthedocs
  highlightjs: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            heading_level: 3
            filters: ["!^_"]
            merge_init_into_class: true
            extensions: [docs/fence_examples.py]

markdown_extensions:
  - admonition
  - pymdownx.highlight:
      use_pygments: false  # the theme colours the code itself
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
