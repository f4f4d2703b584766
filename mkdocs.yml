# The manual's site. `make docs` builds it in build/site, and fails on any warning.
site_name: trfkit
site_description: Random fields for language
site_dir: build/site
strict: true
use_directory_urls: false  # So that the pages also open as plain files.
hooks: [docs/theme/hooks.py]
extra_css: [theme/extra.css]
exclude_docs: |
  theme/*.py
  __pycache__/
watch: [trfkit, CHANGELOG.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The reader's own fonts, so that no page calls another host.
  features: [content.code.copy, navigation.footer, navigation.tabs, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - def_list
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search:
      separator: '[\s\-.,()]+'
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_", "!^(get_metadata_routing|set_(fit|score)_request)$"]
            inherited_members: true
            line_length: 1000  # The browser wraps signatures, and no formatter need run.
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - install.md
      - choosing.md
      - Tutorials:
          - tutorials/tagging.md
          - tutorials/language-model.md
          - tutorials/rescoring.md
  - Guides:
      - Tagging:
          - tagging.md
          - raw-text.md
          - templates.md
          - knowledge.md
          - treebanks.md
          - neural-networks.md
      - Language models:
          - language-models.md
          - smaller-models.md
          - curating.md
      - Speech recognition:
          - rescoring.md
          - lattices.md
          - error-rates.md
          - confidence.md
          - decoders.md
      - Other models:
          - maxent.md
          - fields/README.md
      - Large data:
          - large-corpora.md
          - cluster.md
      - Switching to trfkit:
          - from-crfsuite.md
          - from-kenlm.md
  - Background:
      - trf.md
      - mathematics.md
      - benchmarks.md
      - glossary.md
      - bibliography.md
  - Reference:
      - commands.md
      - reference.md
      - tables.md
      - model-format.md
      - Python API:
          - api/tagging.md
          - api/language-models.md
          - api/asr.md
          - api/maxent.md
          - api/fields.md
          - api/compat.md
          - api/common.md
  - Project:
      - contributing.md
      - architecture.md
      - changelog.md
