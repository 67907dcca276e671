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
  # These go into the archives below, where bench finds them beside itself.
  phones:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04-arm, name: android, target: aarch64-unknown-linux-gnu, flags: -C target-feature=+crt-static }
          - { runner: macos-latest, name: ios, target: aarch64-apple-ios, flags: "" }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup target add ${{ matrix.target }}
      - run: cargo build --release --locked --no-default-features --target ${{ matrix.target }}
        env:
          RUSTFLAGS: ${{ matrix.flags }}
          IPHONEOS_DEPLOYMENT_TARGET: "18.0"
      - run: cp target/${{ matrix.target }}/release/bench bench-${{ matrix.name }}
      - uses: actions/upload-artifact@v4
        with:
          name: phone-${{ matrix.name }}
          path: bench-${{ matrix.name }}

  build:
    needs: phones
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: macos-latest, name: macos-arm64, files: bench bench-android bench-ios }
          # An older system, so that the binary needs no newer C library than most people have.
          - { runner: ubuntu-22.04, name: linux-x86-64, files: bench bench-android }
          - { runner: ubuntu-22.04-arm, name: linux-arm64, files: bench bench-android }
          - { runner: windows-latest, name: windows-x86-64, files: bench.exe bench-android }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --release --locked
      - run: target/release/bench doctor --self-test
        timeout-minutes: 20
        # A macOS runner's GPU is virtual, so a failure there says little of a real Mac.
        continue-on-error: ${{ runner.os == 'macOS' }}
      - uses: actions/download-artifact@v4
        with:
          pattern: phone-*
          merge-multiple: true
          path: target/release
      - run: tar czf "bench-${{ matrix.name }}.tar.gz" LICENSE README.md -C target/release ${{ matrix.files }}
      - uses: actions/upload-artifact@v4
        with:
          name: archive-${{ matrix.name }}
          path: bench-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: archive-*
          merge-multiple: true
      - run: sha256sum bench-*.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes bench-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
