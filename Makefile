PYTHON ?= python3
VENV := .build/venv
TYPED := .build/typed
DEMO_VENV := .build/demo/venv

# Handed over as text, which neither make nor the shell expands.
override SPEC := $(value SPEC)
export SPEC

.PHONY: install demo test test-all test-rdma sweep lint digest benchmark

install:
	@$(PYTHON) deploy/install.py

demo: $(DEMO_VENV)/ready
	@PYTHONPATH=helper $(DEMO_VENV)/bin/python examples/demo.py .build/demo/hello

test: $(VENV)/ready
	$(VENV)/bin/python -m pytest -m "not (slow or spack or rdma or sweep)" -n 2 $(PYTEST_ARGS)

test-all: $(VENV)/ready
	$(VENV)/bin/python -m pytest -m "not sweep" $(PYTEST_ARGS)

test-rdma: $(VENV)/ready
	$(VENV)/bin/python -m pytest tests/rdma $(PYTEST_ARGS)

sweep: $(VENV)/ready
	$(VENV)/bin/python -m pytest -m sweep $(PYTEST_ARGS)

lint: $(TYPED)/ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	PYTHONPATH=$(TYPED) $(VENV)/bin/mypy \
	  helper ci deploy/install.py benchmarks examples/*.py examples/hello
	$(VENV)/bin/mypy examples/cuda
	for recipe in repos/packages/*/package.py; do \
	  $(VENV)/bin/mypy --config-file ci/mypy-recipes.ini $$recipe || exit; done
	$(VENV)/bin/vermin -q --no-tips --eval-annotations -t=3.6- --violations \
	  repos helper/ucx_paths.py helper/ucx_recipe deploy ci/in_spack.py
	$(VENV)/bin/vermin -q --no-tips --eval-annotations -t=3.8- --violations \
	  helper/ucx_check helper/ucx_tools examples ci
	$(VENV)/bin/vermin -q --no-tips --eval-annotations -t=3.9- --violations helper/ucx_dask

digest:
	PYTHONPATH=helper $(PYTHON) -m ucx_recipe.digest

benchmark: $(VENV)/ready
	for script in benchmarks/*.py; do \
	  PYTHONPATH=helper:tests:deploy $(VENV)/bin/python $$script || exit; done

$(TYPED)/ready: ci/typed-requirements.txt $(VENV)/ready
	rm -rf $(@D)
	$(VENV)/bin/python -m pip install --quiet --no-compile --target $(@D) --requirement $<
	touch $@

$(VENV)/ready: ci/requirements.txt
$(DEMO_VENV)/ready: examples/requirements.txt
$(VENV)/ready $(DEMO_VENV)/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@
