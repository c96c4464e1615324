PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo stack wheel test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/raycap demo

# S3, MLflow and two Ray nodes on loopback, until Ctrl-C.
stack: install
	$(BIN)/python infra/local.py build/stack

# setuptools would pack whatever an earlier build left in build/lib.
wheel:
	rm -rf build/lib dist
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir dist .

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# mypy and import-linter can't follow the package-dir mapping, so they get a folder of links.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/raycap
	ln -sfn $(addprefix ../../../,models pipelines serve jobs) build/typing/raycap/
	$(BIN)/mypy -p raycap
	$(BIN)/mypy infra/local.py
	PYTHONPATH=build/typing $(BIN)/lint-imports --no-cache
