name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    # Compiling aws-sdk-ec2 takes 9 GB, so this needs a runner with 16.
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /home/runner/.local/bin/micromamba
          init-shell: none
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cache/targetsync/target
            ~/.cargo/registry
          key: debug-${{ hashFiles('Cargo.lock', 'Cargo.toml') }}
      - run: .ci/run
