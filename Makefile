PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS := circuits compiling structures first_gradient counts solvers regions envelopes \
	collapsed_speed teaching transforms worlds scaling

.PHONY: demo test api package bench test-gpu bench-gpu cuda

demo: .venv/ready
	$(BIN)/python examples/digit_sums.py

test: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2

api: .venv/ready
	$(BIN)/python docs/build_api.py

package: .venv/ready
	$(BIN)/pytest checks

bench: .venv/ready
	$(BIN)/pip install --quiet --requirement benchmarks/requirements.txt
	set -e; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py; done

# Every test that needs a GPU: first through the host, then on the CUDA kernels.
test-gpu: export NUMBA_ENABLE_CUDASIM = 0
test-gpu: cuda
	SUCHTHAT_CUDA_KERNELS=0 $(BIN)/pytest -W default tests -k "cuda and not test_cuda"
	SUCHTHAT_CUDA_KERNELS=1 $(BIN)/pytest -W default tests -k cuda

bench-gpu: cuda
	$(BIN)/pip install --quiet --requirement benchmarks/requirements.txt
	$(BIN)/python benchmarks/gpu.py

# On a machine with a GPU, installs the compiler that suits PyTorch's version of CUDA.
cuda: .venv/ready
	@major=$$($(BIN)/python -c "import torch; print(torch.version.cuda[:2] if torch.cuda.is_available() else '')"); \
	[ -z "$$major" ] || $(BIN)/pip install --quiet --requirement requirements-dev.txt --editable ".[all,cu$$major]"

.venv/ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable ".[all]"
	touch $@
