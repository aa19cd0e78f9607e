PYTHON ?= python3
BIN := .venv/bin
STUBS ?= .

.PHONY: run test test-slow rigs gpu versions lint proto reference bench grid faults reproduce

run: .venv/installed
	$(BIN)/dsbo run configs/paper-synthetic.yaml

test: .venv/installed
	$(BIN)/pytest -n 2 -m "not slow and not rig"

test-slow: .venv/installed
	$(BIN)/pytest -n 2 -m slow

rigs: .venv/installed
	tests/rigs/run

gpu: .venv/installed
	@$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "torch sees no GPU; install a CUDA build of it in .venv")'
	$(BIN)/pytest tests/test_cuda.py
	$(BIN)/python -m benchmarks pretrained-step

versions: .venv/installed
	tests/environments/run floors
	tests/environments/run newest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	fresh=$$(mktemp -d) && $(MAKE) -s proto STUBS=$$fresh && \
	    diff -r -x __init__.py -x __pycache__ $$fresh/dsbo_node/net/gen dsbo_node/net/gen

proto: .venv/protoc/installed
	.venv/protoc/bin/python -m grpc_tools.protoc -Idsbo_node/net/gen=proto \
	    --python_out=$(STUBS) --pyi_out=$(STUBS) proto/*.proto

reference: .venv/installed
	$(BIN)/python -m tests.manual.reference

bench: .venv/installed .venv/peers/installed .venv/label-peers/installed
	$(BIN)/pip install -q mpi4py
	$(BIN)/python -m benchmarks $(ONLY)

grid: .venv/installed
	$(BIN)/python -m tests.grid $(ONLY)

reproduce: .venv/installed
	$(BIN)/python -m benchmarks.reproduce

faults: .venv/installed
	$(BIN)/python -m tests.faults

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dsbo needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@

# Stubs run on any protobuf that is at least as new as their generator's, so that is kept old.
.venv/protoc/installed: | .venv/installed
	$(PYTHON) -m venv .venv/protoc
	.venv/protoc/bin/pip install -q grpcio-tools==1.62.3 protobuf==4.25.1 "setuptools<81"
	touch $@

.venv/peers/installed: Makefile | .venv/installed
	$(PYTHON) -m venv .venv/peers
	.venv/peers/bin/pip install -q flwr numpy pandas scikit-learn lightgbm catboost xgboost statsmodels lifelines
	touch $@

.venv/label-peers/installed: | .venv/installed
	$(PYTHON) -m venv .venv/label-peers
	.venv/label-peers/bin/pip install -q -c constraints.txt torch cleanlab betty-ml scikit-learn transformers
	touch $@
