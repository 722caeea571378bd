name: Tools
description: Installs Python, and the release of Rust that Cargo.toml names.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - shell: bash
      run: |
        release=$(sed -n 's/^rust-version = "\([0-9.]*\)".*/\1/p' Cargo.toml)
        rustup toolchain install "$release" --profile minimal --component rustfmt,clippy
        rustup default "$release"
