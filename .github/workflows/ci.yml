name: CI

on:
  push:
  pull_request:
  workflow_dispatch:
  schedule:
    - cron: "17 4 * * 1" # Weekly, so that a new release of a dependency shows.

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - python: "3.11"
          - python: "3.x" # The newest release, for which these have no wheel during its first months.
            without: open3d,opentimelineio,otio-fcp-adapter
    env:
      WITHOUT: ${{ matrix.without }}
      # The runners have no GPU, and too little disk for torch's CUDA libraries.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: sudo apt-get update && sudo apt-get install -y libgl1 libegl1 libusb-1.0-0
      - run: bash .ci/run
