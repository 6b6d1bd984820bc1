name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.15
            3.14
      - run: bash .ci/run

  # The README's commands for a machine without make. macOS and Windows are untried so far.
  without-make:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    steps:
      - run: git config --global core.symlinks true # configs/sensitivity.toml is a link
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: python -m pip install --editable ".[test]"
      - run: python -m eemrepro run --config configs/table2.toml --out results/table2
      - run: python -m eemrepro report results/table2
      - run: python -m pytest
