# Shortcuts. Each installs the Debian or Ubuntu packages that it is missing.
#
#   make            the optimised program, at build/weightcast
#   make demo       broadcast a generated model to local processes
#   make test       unit and end-to-end tests
#   make test-all   also those that need root, real servers or a download
#   make test-asan  `make test` under AddressSanitizer and UndefinedBehaviorSanitizer
#   make test-tsan  `make test` under ThreadSanitizer
#   make test-gpu   checks of NCCL itself; needs CUDA, NCCL and one GPU
#   make bench      the benchmark; needs root. BENCH='broadcast --runs 3' narrows or repeats it
#   make lint       formatters and linters

# Debian's own, which is the one that sees Debian's pytest.
PYTHON ?= /usr/bin/python3
CMAKE_FLAGS ?=
PYTEST = $(PYTHON) -m pytest --quiet

.PHONY: all demo tests test test-all test-asan test-tsan test-gpu bench lint clean

all:
	@scripts/install-packages build
	@[ -f build/build.ninja ] || cmake --preset release $(CMAKE_FLAGS)
	cmake --build build --target weightcast

demo: all
	@scripts/demo build/weightcast

# $(call build-tests,PRESET,FOLDER) and $(call run-tests,FOLDER,PROCESSES,SIMULATED_SEEDS)
define build-tests
	@scripts/install-packages build test
	cmake --preset $(1) -DWEIGHTCAST_TESTS=ON --log-level=WARNING $(CMAKE_FLAGS)
	cmake --build $(2)
endef
define run-tests
	timeout 900 $(1)/weightcast_tests --gtest_brief=1
	$(1)/weightcast_sim random 0 $(3) >$(1)/sim.log || { grep FAILED $(1)/sim.log; exit 1; }
	WEIGHTCAST_BUILD=$(1) $(PYTEST) --numprocesses=$(2) tests/e2e
endef

tests:
	$(call build-tests,release,build)

test: tests
	$(call run-tests,build,4,400)

test-all: test
	@scripts/install-packages system
	$(PYTEST) tests/system

test-asan test-tsan: test-%:
	$(call build-tests,$*,build/$*)
	$(call run-tests,build/$*,2,20)

test-gpu: tests
	@[ -x build/weightcast_nccl_check ] || { echo "CUDA or NCCL was not found; set CUDA_HOME" >&2; exit 1; }
	build/weightcast_nccl_check

bench: tests
	@scripts/install-packages system
	$(PYTHON) bench/run.py $(BENCH)

lint: tests
	@scripts/install-packages lint
	@[ -x build/lint-tools/bin/mypy ] || { $(PYTHON) -m venv build/lint-tools && \
	  build/lint-tools/bin/pip install --quiet ruff==0.12.0 mypy==1.16.1; }
	scripts/lint

clean:
	rm -rf build
