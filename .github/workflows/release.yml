name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: macos-latest, name: macos-arm64 }
          # An older system, so that the binary needs no newer C library than most people have.
          - { runner: ubuntu-22.04, name: linux-x86-64 }
          - { runner: ubuntu-22.04-arm, name: linux-arm64 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --release --locked
      - run: target/release/bench doctor --self-test
        timeout-minutes: 20
        # A macOS runner's GPU is virtual, so a failure there says little of a real Mac.
        continue-on-error: ${{ runner.os == 'macOS' }}
      - run: tar czf "bench-${{ matrix.name }}.tar.gz" LICENSE README.md -C target/release bench
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: bench-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum bench-*.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes bench-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
