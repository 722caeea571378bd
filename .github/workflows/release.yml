name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  linux:
    # A release build of aws-sdk-ec2 takes 14 GB.
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check that the tag is the crate's version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: ./.github/actions/tools
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /home/runner/.local/bin/micromamba
          init-shell: none
      - name: Install what runs the arm64 build
        run: sudo apt-get update && sudo apt-get install --yes qemu-user libc6-arm64-cross
      - run: make dist
      - run: make terraform-tools test-dist
      - uses: actions/upload-artifact@v6
        with:
          name: linux
          path: dist/targetsync-*

  command-line:
    strategy:
      matrix:
        include:
          # The Arm runners have 7 GB, half of what the build takes. So an Intel one builds for both processors.
          - { runner: macos-15-intel, platform: macos-arm64, target: aarch64-apple-darwin, program: targetsync }
          - { runner: macos-15-intel, platform: macos-x86_64, target: x86_64-apple-darwin, program: targetsync }
          - { runner: windows-2025, platform: windows-x86_64, target: x86_64-pc-windows-msvc, program: targetsync.exe }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    env:
      PLATFORM: ${{ matrix.platform }}
      TARGET: ${{ matrix.target }}
      PROGRAM: target/${{ matrix.target }}/release/${{ matrix.program }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: rustup target add "$TARGET"
      - run: cargo build --locked --release --target "$TARGET"
      - if: startsWith(matrix.target, 'x86_64')
        run: '"$PROGRAM" --version'
      - run: python -m zipfile --create "targetsync-${GITHUB_REF_NAME#v}-$PLATFORM.zip" "$PROGRAM" LICENSE
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.platform }}
          path: targetsync-*.zip

  publish:
    needs: [linux, command-line]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - run: sha256sum targetsync-* > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes targetsync-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
