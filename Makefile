# Shortcuts. Each installs the Debian or Ubuntu packages that it is missing.
#
#   make            the optimised program, at build/weightcast
#   make demo       broadcast a generated model to local processes
#   make install    the program, library, man page and completion, in /usr/local or PREFIX=
#   make deb        Debian packages of the same, in dist/
#   make wheel      a wheel for `python3` that carries its libraries, in dist/
#   make release    the program as one file, and wheels, for any x86-64 system with glibc 2.28, in dist/
#   make docs       the manual as a web site, in build/site. It first rewrites the generated pages
#   make test       unit, end-to-end and Python tests
#   make test-all   also those that need root, real servers or a download. WITHOUT=ray skips a file
#   make test-asan  all of `make test` but Python, under the address and undefined-behaviour sanitizers
#   make test-tsan  the same under ThreadSanitizer. For both, ONLY=recovery narrows it to a file
#   make soak       500 transfers with random faults on one group, plain and with TLS
#   make fuzz       libFuzzer on each parser, for ten minutes. FUZZ='60 specs' narrows it
#   make test-verbs RDMA on real verbs, in an emulated machine. It is part of test-all
#   make gpu-kit    dist/gpu-kit, which checks NCCL and live weights on a GPU machine with nothing installed
#   make test-gpu   runs that kit on this machine's GPUs, with the NCCL of `python3`
#   make bench      the benchmark; needs root, and three hours. BENCH='broadcast --runs 1' narrows it
#   make lint       formatters and linters

# Debian's own, which is the one that sees Debian's pytest.
PYTHON ?= /usr/bin/python3
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
FUZZ ?= 600
# Of the same version as the one that is to run the GPU kit.
KIT_PYTHON ?= $(PYTHON)
WITH_PYTHON = -DWEIGHTCAST_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/build/python-tools/bin/python
PYTEST = $(PYTHON) -m pytest --quiet

.PHONY: all demo install deb wheel release docs gpu-kit soak fuzz tests tests-asan tests-tsan test test-all test-asan test-tsan test-verbs test-gpu bench lint clean

all:
	@scripts/install-packages build
	@[ -f build/build.ninja ] || cmake --preset release $(CMAKE_FLAGS)
	cmake --build build --target weightcast weightcast_shell_support

demo: all
	@scripts/demo build/weightcast

install: all
	cmake --install build --prefix $(PREFIX)

deb: all
	@scripts/install-packages deb
	cpack --config build/CPackConfig.cmake -B build/deb
	mkdir -p dist && cp build/deb/*.deb dist

wheel:
	@scripts/install-packages build python
	scripts/build-wheel . dist

release:
	@scripts/install-packages build release
	scripts/build-release build/portable dist

# $(call build-tests,PRESET,FOLDER,FLAGS) and $(call run-tests,FOLDER,PROCESSES,SIMULATED_SEEDS,FILES,SIMULATED_SECONDS)
define build-tests
	@scripts/install-packages build test
	cmake --preset $(1) -DWEIGHTCAST_TESTS=ON --log-level=WARNING $(3) $(CMAKE_FLAGS)
	cmake --build $(2)
endef
define run-tests
	timeout 900 $(1)/weightcast_tests --gtest_brief=1
	$(1)/weightcast_kernel_check
	$(1)/weightcast_sim random 0 $(3) >$(1)/sim.log || { grep FAILED $(1)/sim.log; exit 1; }
	$(1)/weightcast_sim engine 0 10000 $(5)
	$(1)/weightcast_sim live 0 1000 5
	$(1)/weightcast_sim cache 0 1000 5
	WEIGHTCAST_BUILD=$(1) $(PYTEST) --numprocesses=$(2) $(or $(4),tests/e2e)
endef

# $(call python-tools,NAME,PACKAGES)
define python-tools
	@scripts/install-packages python
	$(PYTHON) -m venv build/$(1)
	build/$(1)/bin/pip install --quiet $(2)
	@touch $@
endef

build/python-tools/ready:
	$(call python-tools,python-tools,'nanobind~=2.7')

build/lint-tools/ready:
	$(call python-tools,lint-tools,ruff==0.12.0 mypy==1.16.1)

build/docs-tools/ready:
	$(call python-tools,docs-tools,'mkdocs~=1.6' 'mkdocs-material~=9.6')

docs: all build/docs-tools/ready
	$(PYTHON) scripts/write_reference.py build/weightcast docs/reference
	NO_MKDOCS_2_WARNING=1 build/docs-tools/bin/mkdocs build --strict --quiet
	@echo 'To read it: python3 -m http.server --bind 127.0.0.1 --directory build/site'

tests: build/python-tools/ready
	$(call build-tests,release,build,$(WITH_PYTHON))

test: tests
	$(call run-tests,build,4,400,,30)
	build/weightcast_sim traffic 256
	build/weightcast_sim racks 0 64
	build/weightcast_sim shards 0 28
	$(PYTEST) --numprocesses=4 tests/python

SYSTEM_TESTS = $(PYTEST) tests/system $(WITHOUT:%=--ignore=tests/system/test_%.py)
test-all: test
	@scripts/install-packages system
	$(SYSTEM_TESTS) -m alone
	$(SYSTEM_TESTS) -m 'not alone' --numprocesses=3 --dist=loadfile
	$(if $(filter verbs,$(WITHOUT)),,$(MAKE) test-verbs)

soak: tests
	WEIGHTCAST_SOAK_ROUNDS=500 $(PYTEST) --numprocesses=2 -rP tests/e2e/test_soak.py

fuzz:
	@scripts/install-packages build fuzz
	cmake --preset fuzz --log-level=WARNING $(CMAKE_FLAGS)
	cmake --build build/fuzz --target weightcast_fuzz
	scripts/fuzz $(FUZZ)

IN_GUEST = tests/verbs/guest build/guest env WEIGHTCAST_TEST_VERBS=1
test-verbs: tests
	@scripts/install-packages verbs
	$(IN_GUEST) build/weightcast_tests --gtest_brief=1 --gtest_filter='*Conformance*'
	$(IN_GUEST) $(PYTEST) -k 'verbs or rdma' tests/e2e/test_failures.py tests/e2e/test_recovery.py tests/verbs

tests-asan tests-tsan: tests-%:
	$(call build-tests,$*,build/$*)

test-asan test-tsan: test-%: tests-%
	$(call run-tests,build/$*,2,20,$(ONLY:%=tests/e2e/test_%.py),10)

gpu-kit:
	@scripts/install-packages build python test
	$(KIT_PYTHON) -m venv --clear build/kit/python-tools
	build/kit/python-tools/bin/pip install --quiet 'nanobind~=2.7'
	cmake --preset release -B build/kit -U 'Python_*' -U '_Python_*' -DWEIGHTCAST_TESTS=ON --log-level=WARNING $(CMAKE_FLAGS) \
	  -DWEIGHTCAST_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/build/kit/python-tools/bin/python
	cmake --build build/kit --target weightcast weightcast_yardsticks _native
	scripts/build-gpu-kit build/kit dist/gpu-kit

test-gpu: gpu-kit
	python3 dist/gpu-kit/check.py --out build

bench: tests
	@scripts/install-packages system bench
	$(PYTHON) bench/run.py --chart docs/hosts.svg $(BENCH)

# clang-tidy slows down badly on the library as one unit, so it gets a configuration of its own.
lint: build/python-tools/ready build/lint-tools/ready
	@scripts/install-packages build test lint
	cmake --preset release -B build/lint --log-level=WARNING -DWEIGHTCAST_TESTS=ON $(WITH_PYTHON)
	scripts/lint

clean:
	rm -rf build
