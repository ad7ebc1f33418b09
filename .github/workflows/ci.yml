name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  run:
    strategy:
      fail-fast: false
      matrix:
        # The sanitizers need a build of their own, for which .ci/run has no time.
        command: [.ci/run, make test-asan]
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: debian:12
      # The system tests make network namespaces, and leave orphans to be reaped.
      options: --privileged --init
    steps:
      # Without git, the checkout would be no repository, and the linters list files through it.
      - run: apt-get update && apt-get install --yes --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: ${{ matrix.command }}
