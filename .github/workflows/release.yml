name: Release

on:
  push:
    tags: ["v*"]
  # A rehearsal, which makes the archives and publishes nothing.
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: 1.95.0

# Runners have the `latest` labels, which outlive any image. ARM Linux has no such label.
jobs:
  # These go into the archives, where bench finds them beside itself.
  phones:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04-arm, name: android, target: aarch64-unknown-linux-gnu, flags: -C target-feature=+crt-static }
          - { runner: macos-latest, name: ios, target: aarch64-apple-ios, flags: "" }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
        with:
          # A build names the last commit that changed the source, which takes the history.
          fetch-depth: 0
      - name: Build
        timeout-minutes: 45
        env:
          TARGET: ${{ matrix.target }}
          RUSTFLAGS: ${{ matrix.flags }}
          IPHONEOS_DEPLOYMENT_TARGET: "18.0"
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update --target "$TARGET"
          cargo build --release --locked --no-default-features --target "$TARGET"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.name }}
          path: target/${{ matrix.target }}/release/bench
          if-no-files-found: error

  build:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: macos-latest, name: macos-arm64, program: bench }
          # Debian 11, so that the binary needs no newer C library than glibc 2.31, whatever the runner has.
          - { runner: ubuntu-latest, container: "rust:1.95-bullseye", name: linux-x86-64, program: bench }
          - { runner: ubuntu-24.04-arm, container: "rust:1.95-bullseye", name: linux-arm64, program: bench }
          - { runner: windows-latest, name: windows-x86-64, program: bench.exe }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - name: Have git trust the checkout, which the container's user does not own
        if: matrix.container
        run: git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: cargo build --release --locked
      - run: target/release/bench doctor --self-test
        timeout-minutes: 20
        # A macOS runner's GPU is virtual, so a failure there says little of a real Mac.
        continue-on-error: ${{ runner.os == 'macOS' }}
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.name }}
          path: target/release/${{ matrix.program }}
          if-no-files-found: error

  publish:
    needs: [phones, build]
    # A phone's build that fails is left out of the archives.
    if: ${{ !cancelled() && needs.build.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          path: builds
      - run: .github/pack.sh builds
      - if: github.event_name == 'push'
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --notes "$(cat notes.md)" --generate-notes bench-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
      - if: github.event_name != 'push'
        uses: actions/upload-artifact@v7
        with:
          name: archives
          path: |
            bench-*.tar.gz
            SHA256SUMS
