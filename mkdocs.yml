site_name: Callboard
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [docs/site_hooks.py]
exclude_docs: |
  /site_hooks.py
  __pycache__
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, toc]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: { show_root_heading: true, show_source: false, docstring_style: null, filters: ["!^_"] }
nav:
  - README.md
  - tutorial.md
  - coming-from.md
  - Build:
      - agents.md
      - conversations.md
      - workflows.md
      - teams.md
      - coding.md
      - runs.md
      - testing.md
  - Keep it safe:
      - policy.md
      - budgets.md
      - durability.md
      - security.md
  - Run it:
      - cli.md
      - server.md
      - watching.md
      - observability.md
      - scaling.md
  - Connect it:
      - providers.md
      - toolkit.md
      - reading.md
      - mcp.md
      - acp.md
  - Evidence:
      - performance.md
      - jobs.md
      - interop.md
  - Look it up:
      - api.md
      - reference.md
      - architecture.md
      - CHANGELOG.md
      - CONTRIBUTING.md
