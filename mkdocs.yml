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
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            inherited_members: true
            merge_init_into_class: true
            docstring_style: google
            docstring_options: { warnings: false }
            show_if_no_docstring: true
            filters: ["!^_", "!^model_config$"]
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
