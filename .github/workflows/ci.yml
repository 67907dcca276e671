name: CI

on:
  push:
    branches: [main]
  pull_request:
  merge_group:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.head_ref || github.run_id }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    container:
      # Debian 12, for the packages that .ci/tools names, and Python 3.11.
      image: rust:1.95-bookworm
      # Tests leave orphans to be reaped, and LeakSanitizer traces its own process.
      options: --init --cap-add SYS_PTRACE
      volumes:
        - /usr/local/lib/android:/unused/android
        - /usr/share/dotnet:/unused/dotnet
    steps:
      - name: Make room, since a runner promises only 14 GB
        run: |
          find /unused -mindepth 2 -delete
          df -h .
      - uses: actions/checkout@v7
      - name: Have git trust the checkout, which the container's user does not own
        run: git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - name: Add what .ci/run takes as given
        run: |
          apt-get update -qq
          DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends python3-venv
          rustup component add clippy rustfmt
      - uses: mamba-org/setup-micromamba@v3
        with:
          micromamba-version: 2.9.0-0
          init-shell: none
      - run: .ci/run

  gate:
    # A run by hand has no base commit.
    if: github.event_name != 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: 1.95.0
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - name: Keep the model
        uses: actions/cache@v5
        with:
          path: |
            ~/.cache/huggingface/hub
            ~/.cache/ondevice-bench
          key: bench-models-${{ hashFiles('models.toml') }}
      - uses: ./
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
