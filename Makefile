VENV := $(CURDIR)/.venv
PYTHON := $(VENV)/bin/python
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
READY := $(VENV)/.ready
LAYERS := cluster ensemble emulators reference physics core

.PHONY: demo test lint setup wheel bench

demo: $(READY)
	$(VENV)/bin/shoal demo --out out

test: lint
	$(PYTHON) -m pytest

# Type checkers cannot follow the mapping of folders to packages, so mypy is shown a linked copy.
lint: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	rm -rf build/typing && mkdir -p build/typing/shoal
	ln -s $(foreach path,$(wildcard api/*.py) $(LAYERS),"$(CURDIR)/$(path)") build/typing/shoal/
	$(PYTHON) -m mypy -p shoal

wheel: $(READY)
	rm -rf build/dist build/lib
	$(PYTHON) -m build --wheel --outdir build/dist

bench: $(READY)
	$(PYTHON) -m pip install --quiet --editable '.[bench]'
	$(PYTHON) benchmarks/accuracy.py
	$(PYTHON) benchmarks/peers.py
	$(PYTHON) benchmarks/fno.py
	$(PYTHON) benchmarks/study.py
	$(PYTHON) benchmarks/fenics.py
	$(PYTHON) benchmarks/levee.py
	$(PYTHON) benchmarks/uncertainty.py
	$(PYTHON) benchmarks/service.py
	$(PYTHON) benchmarks/reductions.py
	$(PYTHON) benchmarks/interfaces.py
	$(PYTHON) benchmarks/kernels.py
	$(PYTHON) benchmarks/frontier.py
	$(PYTHON) benchmarks/frontier.py grids
	$(PYTHON) benchmarks/program.py efficiency
	$(PYTHON) benchmarks/program.py overhead

# `make setup CUDA=1` swaps conda-forge's CPU build of torch for PyPI's CUDA build.
setup: $(READY)
ifdef CUDA
	$(PYTHON) -m pip uninstall --yes torch
	$(PYTHON) -m pip install torch
endif

# A conda environment has no `activate` script, so it is given one.
$(READY): environment.yml pyproject.toml Makefile
ifeq ($(CONDA),)
	test -x $(PYTHON) || python3 -m venv $(VENV)
else
	test -x $(PYTHON) || $(CONDA) env create --yes --quiet --prefix $(VENV) --file environment.yml
	test ! -f $(READY) -o ! -d $(VENV)/conda-meta -o ! environment.yml -nt $(READY) || \
		$(CONDA) env update --quiet --prefix $(VENV) --file environment.yml
	test -f $(VENV)/bin/activate || printf 'export PATH="%s/bin:$$PATH"\n' '$(VENV)' > $(VENV)/bin/activate
endif
	$(PYTHON) -m pip install --quiet --editable '.[dev]'
	touch $@
