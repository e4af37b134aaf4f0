site_name: tinygrad_nn
site_description: A readable autograd engine that draws its graphs, checks its gradients and compiles training steps

theme:
  name: material
  font: false  # the site loads nothing from the network
  features: [content.code.copy, navigation.sections]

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

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
