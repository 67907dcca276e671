name: CI

on:
  push:
    branches: [main]
  pull_request:
  merge_group:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run

  metal:
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --release --locked
      - run: target/release/bench doctor --self-test
        timeout-minutes: 20
      # The runner's GPU is virtual and may fail the self-test, which must not hide the rest.
      - run: cargo test --release --locked
        if: ${{ !cancelled() }}
      - run: target/release/bench run --backend cpu,metal --quick
        if: ${{ !cancelled() }}

  gate:
    if: github.event_name != 'push'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: ./
