# The project's commands. Each installs what it needs first, and says so.

CARGO := scripts/with-toolchain cargo
LINTERS := target/linters
NVIDIA := target/nvidia

.PHONY: demo test test-cuda test-ptx lint compare

# Trains the soft walker, into a new folder under runs/.
demo:
	$(CARGO) run --release --package costate-sims --bin mpm -- walker $(ARGS)

# The Vulkan tests run under the validation layer. Without its optimiser, lavapipe compiles their
# kernels six times as fast.
test:
	COSTATE_VALIDATE=1 GALLIVM_PERF=nopt scripts/with-toolchain --vulkan cargo test --workspace --features direct

# The tests that need an NVIDIA GPU.
test-cuda:
	$(CARGO) test --workspace --test suite -- --ignored ::cuda

# Assembles the PTX of every kernel of the suite, which needs no GPU.
test-ptx: $(NVIDIA)/installed
	PTXAS=$(abspath $(NVIDIA))/nvidia/cuda_nvcc/bin/ptxas \
		$(CARGO) test --workspace --test suite -- --ignored ::ptx

lint: $(LINTERS)/installed
	cargo fmt --version && cargo clippy --version || rustup component add rustfmt clippy
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --features direct --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(CARGO) doc --workspace --no-deps
	$(LINTERS)/bin/ruff format --check benches/peers
	$(LINTERS)/bin/ruff check benches/peers
	cd benches/peers && ../../$(LINTERS)/bin/mypy .

# Times costate beside its peers. ARGS=--help lists the choices.
compare:
	scripts/with-toolchain python3 benches/peers/compare.py $(ARGS)

$(LINTERS)/installed: scripts/linters.txt
	python3 -m venv $(LINTERS)
	$(LINTERS)/bin/pip install --quiet --requirement $<
	touch $@

$(NVIDIA)/installed:
	python3 -m venv $(NVIDIA)/venv
	$(NVIDIA)/venv/bin/pip install --quiet --upgrade --target $(NVIDIA) nvidia-cuda-nvcc-cu12==12.9.86
	touch $@
