# The project's commands. Each installs what it needs first, and says so.

# WITH_MPI=1 adds the feature `mpi` to the tests and the lints. One build then serves all tests.
TOOLCHAIN := scripts/with-toolchain $(if $(WITH_MPI),--mpi)
ALL := --workspace --features direct $(if $(WITH_MPI),--features mpi)
CARGO := $(TOOLCHAIN) cargo
PYTHON := scripts/with-toolchain --no-llvm --python python3
LINTERS := target/linters
LINT_PYTHON = (cd benches/peers && ../../$(LINTERS)/bin/$1 . ../../scripts) && \
	cd robots/reference && ../../$(LINTERS)/bin/$1 .
MUJOCO := target/mujoco
AGAINST_MUJOCO := $(MUJOCO)/bin/python robots/reference/against_mujoco.py target/debug/examples/step
ROBOTS := gymnasium/hopper gymnasium/swimmer dm_control/finger mujoco_mjx/arm26
FRAMEWORKS := target/frameworks
MATURIN := target/maturin
NVIDIA := target/nvidia
PTXAS := $(abspath $(NVIDIA))/nvidia/cuda_nvcc/bin/ptxas
FEATURES := cpu cuda vulkan dynamic-llvm llvm-19 mpi direct

.PHONY: demo wheel test test-python test-wheel test-cuda test-ptx test-robots test-llvm-19 test-aarch64 test-install check-features lint compare

# Trains the soft walker, into a new folder under runs/.
demo:
	$(CARGO) run --release --bin mpm -- walker $(ARGS)

# Builds the Python package, with LLVM linked in, into target/wheels.
wheel: $(MATURIN)/installed
	PATH=$(abspath $(MATURIN))/bin:$$PATH $(TOOLCHAIN) --static maturin build --release

# The Vulkan tests run under the validation layer. Without its optimiser, lavapipe compiles their
# kernels six times as fast.
test:
	COSTATE_VALIDATE=1 GALLIVM_PERF=nopt $(TOOLCHAIN) --vulkan cargo test $(ALL)

# Tests and lints the Python package where it lies. Naming an example gives the library the features that
# it has for `make test`, so the two share one build of it.
test-python: $(FRAMEWORKS)/installed
	PYO3_BUILD_EXTENSION_MODULE=1 PYO3_NO_PYTHON=1 $(CARGO) build $(ALL) --lib --example pendulum
	install target/debug/lib_native.so python/costate/_native.abi3.so
	$(FRAMEWORKS)/bin/python -m pytest --quiet $(ARGS)
	$(FRAMEWORKS)/bin/ruff format --check python
	$(FRAMEWORKS)/bin/ruff check python
	$(FRAMEWORKS)/bin/mypy

# Installs the wheel, and the repository by its git address, outside the checkout.
test-wheel: wheel
	$(TOOLCHAIN) --python scripts/check-wheel

# The tests that need an NVIDIA GPU.
test-cuda:
	$(CARGO) test $(ALL) --tests -- --ignored ::cuda

# Assembles the PTX of every kernel of the suite, which needs no GPU.
test-ptx: $(NVIDIA)/installed
	PTXAS=$(PTXAS) $(CARGO) test $(ALL) --test suite -- --ignored ::ptx

# Compares steps of robots and their gradients with C MuJoCo. ARGS=--help lists the choices.
test-robots: $(MUJOCO)/installed
	$(CARGO) build $(ALL) --example step
	$(AGAINST_MUJOCO) $(or $(ARGS),$(ROBOTS) --random 2)
	$(if $(ARGS),,$(AGAINST_MUJOCO) --random 30 --seed 4 --states 20 --device interpreter)

test-llvm-19: $(NVIDIA)/installed
	PTXAS=$(PTXAS) scripts/with-toolchain --llvm-19 cargo test --package costate-suite \
		--no-default-features --features llvm-19 --test suite -- --include-ignored ::cpu ::ptx

# The suite on 64-bit Arm, under an emulator. That cannot start the test's own binary again.
test-aarch64:
	scripts/with-toolchain --no-llvm scripts/with-aarch64 cargo test --package costate-suite \
		--no-default-features --features cpu,dynamic-llvm --test suite -- \
		--skip ::interpreter --skip the_environment_overrides $(ARGS)

# Packages the crates, and installs and runs them outside the checkout.
test-install:
	scripts/with-toolchain scripts/check-install

# The library with no feature, and with each alone.
check-features:
	for feature in '' $(FEATURES); do \
		case $$feature in cpu | cuda) needs= ;; llvm-19 | mpi) needs=--$$feature ;; *) needs=--no-llvm ;; esac; \
		scripts/with-toolchain $$needs \
			cargo check --package costate --no-default-features --features "$$feature" || exit; \
	done

lint: $(LINTERS)/installed
	cargo fmt --version && cargo clippy --version || rustup component add rustfmt clippy
	$(CARGO) fmt --all --check
	$(CARGO) clippy $(ALL) --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(CARGO) doc $(ALL) --no-deps
	$(call LINT_PYTHON,ruff format --check --config pyproject.toml)
	$(call LINT_PYTHON,ruff check --config pyproject.toml)
	$(call LINT_PYTHON,mypy)

# Times costate beside its peers. ARGS=--help lists the choices.
compare:
	scripts/with-toolchain python3 benches/peers/compare.py $(ARGS)

$(LINTERS)/installed: scripts/linters.txt scripts/conda-client.txt
	$(PYTHON) -m venv $(LINTERS)
	$(LINTERS)/bin/pip install --quiet $(addprefix --requirement ,$^)
	touch $@

$(MUJOCO)/installed: robots/reference/requirements.txt
	$(PYTHON) -m venv $(MUJOCO)
	$(MUJOCO)/bin/pip install --quiet --no-deps --requirement $<
	touch $@

$(FRAMEWORKS)/installed: python/requirements.txt scripts/linters.txt
	bash -ec 'source scripts/install.sh; conda_install $(abspath $(FRAMEWORKS)) python=3.12 pip pytorch-cpu nomkl'
	$(FRAMEWORKS)/bin/pip install --quiet --no-compile $(addprefix --requirement ,$^)
	touch $@

$(MATURIN)/installed:
	$(PYTHON) -m venv $(MATURIN)
	$(MATURIN)/bin/pip install --quiet 'maturin[patchelf]>=1.9,<2'
	touch $@

$(NVIDIA)/installed:
	$(PYTHON) -m venv $(NVIDIA)/venv
	$(NVIDIA)/venv/bin/pip install --quiet --upgrade --target $(NVIDIA) nvidia-cuda-nvcc-cu12==12.9.86
	touch $@
