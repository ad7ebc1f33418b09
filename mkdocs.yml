site_name: weightcast
site_description: Puts model weights, checkpoints and data sets on every node of a GPU cluster
site_dir: build/site

theme:
  name: material
  font: false # so that reading it fetches nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

plugins: [search]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Start:
      - index.md
      - install.md
      - tutorial.md
      - concepts.md
      - alternatives.md
  - Recipes:
      - recipes/inference-fleet.md
      - recipes/rl-workers.md
      - recipes/checkpoints.md
      - recipes/slurm-data-set.md
      - recipes/slow-node.md
  - Moving files:
      - groups.md
      - files.md
      - pull.md
      - compression.md
      - deltas.md
  - Long-running use:
      - live.md
      - cache.md
      - agent.md
  - From a program:
      - python.md
      - ray.md
      - cpp.md
      - specs.md
  - Operating it:
      - failures.md
      - networks.md
      - security.md
      - fabrics.md
      - measuring.md
  - Reference:
      - reference/commands.md
      - reference/environment.md
      - reference/json.md
      - reference/python.md
      - reference/limits.md
      - reference/status-port.md
      - changelog.md
  - For contributors:
      - design.md
      - benchmarks.md
      - compression-format.md
      - delta-format.md
