# Needs only python3 (3.11 or later), git and make. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
# The task reaches the program through the environment, so that quotes and $ stay as typed.
override TASK := $(value TASK)
export TASK

.PHONY: help demo run test lint bench learn install generated pins
help:
	@sed -n 's/^\([a-z]*\):.*## /make \1\t/p' Makefile | expand -t 16

demo: .venv/base ## Fail, refine, commit, succeed and revert, with recorded model replies
	@$(BIN)/python examples/demo.py

run: .venv/local ## Do TASK="..." here, or a sample task; ARGS="..." adds flags
	@$(BIN)/python examples/first_run.py $(ARGS)

test: .venv/dev ## Run the tests; ARGS="-m slow" runs the slow ones
	$(BIN)/python -m pytest -n 4 --dist worksteal -q -rs $(ARGS)

lint: .venv/dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/dev .venv/peers .venv/agents ## Measure speed and memory beside the peers; ARGS="start turns" picks some
	$(BIN)/python -m benchmarks.speed --peers .venv/peers/bin/python --agents .venv/agents/node_modules/.bin $(ARGS)

learn: .venv/local ## Measure learning on SUITE=reasoning-gym or another, with MODEL=...; ARGS="--help" says more
	@$(BIN)/uv pip install -q --python $(BIN)/python -c constraints.txt matplotlib
	@$(BIN)/python -m benchmarks.learning $(SUITE) $(if $(MODEL),--model "$(MODEL)") $(ARGS)

.venv/agents: benchmarks/speed/agents.txt
	@npm install --silent --prefix $@ $$(cat $<) && touch $@

.venv/peers: benchmarks/speed/peers.txt | $(BIN)/uv
	@$(BIN)/uv venv -q --clear --python $(BIN)/python $@
	@$(BIN)/uv pip install -q --python $@/bin/python --compile-bytecode -r $<

install: .venv/local ## Link `harness` into ~/.local/bin
	@mkdir -p "$(HOME)/.local/bin" && ln -sf "$(CURDIR)/$(BIN)/harness" "$(HOME)/.local/bin/harness"
	@command -v harness >/dev/null || echo 'Now add it to your PATH: export PATH="$$HOME/.local/bin:$$PATH"'

generated: .venv/dev ## Write the command reference and the schemas again
	$(BIN)/python scripts/generate.py

pins: $(BIN)/uv ## Write constraints.txt again from pyproject.toml
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-annotate --no-header -o constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Git Harness needs Python 3.11 or later: make PYTHON=python3.12")'
	@echo "Making .venv" >&2
	@$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install -q --disable-pip-version-check -c constraints.txt uv

# uv is several times faster; pip is the fallback, because only pip reads a mirror from pip.conf.
extras_local := [local]
extras_dev := [local,slack,energy,dev]
.venv/base .venv/local .venv/dev: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing git-harness$(extras_$(@F))" >&2
	@$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -c constraints.txt -e ".$(extras_$(@F))" \
		|| $(BIN)/python -m pip install -q --disable-pip-version-check -c constraints.txt -e ".$(extras_$(@F))"
	@touch .venv/base $@
