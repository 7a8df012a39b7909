# Zensical builds the manual from this file: python3 run.py docs
site_name: Quanvex
site_dir: build/manual
use_directory_urls: false  # The site then works from a folder, without a server.
theme:
  font: false  # The pages then fetch no fonts.
  features: [content.code.copy, navigation.footer, navigation.sections]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
nav:
  - index.md
  - Tutorials:
      - tutorials/first-study.md
      - tutorials/reviewers.md
      - tutorials/pennylane.md
      - tutorials/dicom.md
  - Guides:
      - guides/install.md
      - guides/data.md
      - guides/volumes.md
      - guides/train.md
      - guides/check.md
      - guides/predict.md
      - guides/manuscript.md
      - guides/notebooks.md
      - guides/own-model.md
      - guides/compare.md
      - guides/own-circuit.md
      - guides/own-recipe.md
      - guides/devices.md
      - guides/export.md
      - guides/reproduce.md
      - guides/cluster.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - reference/api-circuits.md
      - reference/api-nn.md
      - reference/api-recipes.md
      - reference/api-papers.md
      - reference/models.md
      - reference/data.md
      - reference/circuits.md
      - reference/report.md
      - reference/statistics.md
      - reference/formats.md
      - reference/results.md
      - reference/performance.md
      - reference/glossary.md
      - reference/architecture.md
