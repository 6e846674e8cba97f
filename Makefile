# BUILD.md describes these targets. All but the gpu ones work in their own virtual environment.
PYTHON ?= python3
VENV ?= .venv
JAXMASK_CUDA ?= AUTO

BIN := $(VENV)/bin
NATIVE := $(shell find ffi tests -name '*.h' -o -name '*.cc' -o -name '*.cu*')

.PHONY: demo test test-oldest test-vulkan test-large test-qemu sanitize sanitize-long lint format \
	benchmark install gpu gpu-build gpu-test gpu-sanitize gpu-benchmark

demo: install
	$(BIN)/python -m jaxmask
	$(BIN)/python -m examples.token_merge

test: install $(VENV)/.group-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 $(ARGS)

test-oldest:
	$(MAKE) VENV=$(VENV)-oldest $(VENV)-oldest/.group-oldest
	$(MAKE) VENV=$(VENV)-oldest test

test-vulkan: install $(VENV)/.group-test $(VENV)/.group-vulkan
	JAXMASK_TEST_BACKENDS=jnp $(BIN)/python -m pytest -n auto --maxprocesses 8 -m vulkan $(ARGS)

test-large: install $(VENV)/.group-test
	JAXMASK_TEST_BACKENDS=jnp $(BIN)/python -m pytest -m large $(ARGS)

test-qemu:
	$(MAKE) -j2 -f tests/qemu/Makefile

# Python is not built with a sanitizer, so its runtime has to be loaded first.
ROUNDS ?= 6
SANITIZED ?= fastest
preload = LD_PRELOAD="$$($(CXX) -print-file-name=lib$(1).so) $$($(CXX) -print-file-name=libstdc++.so)"
FUZZ = JAXMASK_FUZZ_ROUNDS=$(ROUNDS) setarch -R $(BIN)/python -m pytest -q -s tests/test_fuzz.py

sanitize: install $(VENV)/.group-test
	$(call preload,asan) ASAN_OPTIONS=detect_leaks=0 JAXMASK_TEST_SANITIZE=address,undefined \
		JAXMASK_TEST_BACKENDS=$(SANITIZED),emulated $(FUZZ)
	$(call preload,tsan) TSAN_OPTIONS=halt_on_error=1:ignore_noninstrumented_modules=1 \
		JAXMASK_TEST_SANITIZE=thread JAXMASK_TEST_BACKENDS=fastest $(FUZZ)

sanitize-long:
	$(MAKE) sanitize ROUNDS=150 SANITIZED=fastest,generic

benchmark: install $(VENV)/.group-test
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/.group-test $(VENV)/.group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: $(VENV)/.group-lint
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	$(BIN)/clang-format -i $(NATIVE)

# Editable and incremental: quick when nothing has changed.
install: $(VENV)/.group-build
	PATH="$(abspath $(BIN)):$$PATH" JAXMASK_CUDA=$(JAXMASK_CUDA) $(BIN)/python -m pip install --quiet \
		--no-build-isolation --no-deps --config-settings=build-dir=build/$(notdir $(VENV)) --editable .

$(VENV)/.group-%: pyproject.toml | $(VENV)/.created
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	touch $@

# For an offline GPU machine: these use $(PYTHON)'s packages and install nothing.
ON_GPU := JAXMASK_TEST_BACKENDS=cuda XLA_PYTHON_CLIENT_PREALLOCATE=false
NEED_CUDA := $(PYTHON) -m jaxmask | awk '{ print } /will run: *the cuda kernels/ { ok = 1 } END { exit !ok }'

gpu:
	$(MAKE) gpu-build
	$(MAKE) --keep-going -j1 gpu-test gpu-sanitize gpu-benchmark

gpu-build:
	cmake -S . -B build/gpu -G Ninja -DCMAKE_BUILD_TYPE=Release -DJAXMASK_CUDA=ON \
		-DCMAKE_CUDA_ARCHITECTURES=$(or $(CUDAARCHS),native) \
		-DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	cmake --build build/gpu
	cmake --install build/gpu --prefix .

gpu-test:
	$(NEED_CUDA)
	$(ON_GPU) $(PYTHON) -m pytest -n auto --maxprocesses 12 -k _cuda $(ARGS)

gpu-sanitize:
	$(NEED_CUDA)
	$(MAKE) -j3 --keep-going --output-sync gpu-memcheck gpu-racecheck gpu-synccheck

# XLA's pooling allocator would hide an overrun, so each buffer gets an allocation of its own.
gpu-%check:
	$(ON_GPU) XLA_PYTHON_CLIENT_ALLOCATOR=platform compute-sanitizer --tool $*check \
		--error-exitcode 1 --report-api-errors no --launch-timeout 600 --kernel-name kns=jaxmask \
		$(PYTHON) -m pytest -q -p no:cacheprovider tests/test_fuzz.py

gpu-benchmark:
	$(NEED_CUDA)
	$(PYTHON) -m benchmarks $(ARGS)
