# These use the pinned tools in .venv: run `make lint` once, then `.venv/bin/pre-commit install`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: harness-check
        name: harness check
        entry: .venv/bin/harness check -H .
        language: system
        files: ^(harness\.yaml|(agents|skills|memories|prompts|evals)/)
        pass_filenames: false
