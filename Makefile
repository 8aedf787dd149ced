PYTHON ?= python3
MARKERS := not exhaustive
BIN := .venv/bin
# Modules are compiled as they are first imported, which is quicker than compiling them all.
unexport PYTHONDONTWRITEBYTECODE
# uv is minutes faster. pip takes over where uv fails, as behind an index that only pip knows of.
install = $(BIN)/pip install --quiet uv && \
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable $(1) || \
	(echo "uv failed, so pip installs instead." && $(BIN)/pip install --quiet --editable $(1))

.PHONY: train docs test test-all lint pytest

train: .venv/installed
	$(BIN)/python -m dopa.train --gin_files=dqn_cartpole.gin --base_dir=runs/dqn_cartpole

docs: .venv/installed-test
	$(BIN)/mkdocs build --strict

test: .venv/installed-test
	$(MAKE) --no-print-directory -j2 lint pytest

test-all:
	$(MAKE) --no-print-directory test MARKERS=

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/installed-test .venv/minio .venv/gymnax-1
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m "$(MARKERS)"

# A real S3 server. Without micromamba, its tests look for `minio` on the PATH, or are skipped.
.venv/minio: | $(BIN)/pip
	if command -v micromamba; then micromamba create -qy -p $(CURDIR)/$@ -c conda-forge minio-server; fi

# gymnax 1 asks for an older gymnasium than dopa does, so it is tested from a folder of its own.
.venv/gymnax-1: | .venv/installed-test
	$(BIN)/pip install --quiet --no-deps --target $@ "gymnax>=1.1"

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
	  "dopa needs Python 3.11 or later. Name one: make train PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/pip
	$(call install,.)
	touch $@

.venv/installed-test: setup.cfg | $(BIN)/pip
	$(call install,".[test]")
	touch $@ .venv/installed
