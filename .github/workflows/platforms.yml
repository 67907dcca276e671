# bench on the systems that .ci/run can only emulate or type-check. See docs/internals.md.
name: Platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: platforms-${{ github.head_ref || github.run_id }}
  cancel-in-progress: true

defaults:
  run:
    # Naming it adds pipefail, so `tee` hides no failure.
    shell: bash

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  prove:
    name: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-26, xcode-27, ubuntu-24.04-arm, windows-2025]
    runs-on: ${{ matrix.runner }}
    # Each step runs unless what it needs has failed, and has a time limit of its own.
    # Its id names it in the summary.
    steps:
      - uses: actions/checkout@v7
        with:
          # A result names the last commit that changed the source, which takes the history.
          fetch-depth: 0

      - name: Build
        id: build
        timeout-minutes: 45
        run: |
          mkdir evidence
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
          cargo build --release --locked

      - name: Self-test
        id: self-test
        timeout-minutes: 20
        run: target/release/bench doctor --self-test | tee evidence/self-test.txt

      - name: Download LFM2.5
        id: download
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        timeout-minutes: 15
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: target/release/bench pull lfm2.5-4bit

      - name: Build llama.cpp for this CPU
        id: llama-cpp
        if: ${{ !cancelled() && steps.build.outcome == 'success' && runner.os == 'Linux' }}
        timeout-minutes: 40
        run: |
          .github/build-llama-server.sh "$RUNNER_TEMP/llama.cpp"
          echo "$RUNNER_TEMP/llama.cpp/build/bin" >>"$GITHUB_PATH"

      - name: LFM2.5 on the CPU
        id: cpu
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        timeout-minutes: 30
        env:
          SYNTHETIC: ${{ steps.download.outcome != 'success' && 'yes' || '' }}
          BACKENDS: ${{ steps.llama-cpp.outcome == 'success' && 'cpu,llama.cpp:cpu' || 'cpu' }}
        run: .github/measure.sh cpu --backend "$BACKENDS" --prompt short,medium --warmup 1 --runs 6

      - name: LFM2.5 on Metal
        id: metal
        if: ${{ !cancelled() && steps.build.outcome == 'success' && runner.os == 'macOS' }}
        timeout-minutes: 20
        env:
          SYNTHETIC: ${{ steps.download.outcome != 'success' && 'yes' || '' }}
        # With `auto`, kernels that fail would give way to the portable ones, and the step would pass.
        run: .github/measure.sh metal --backend metal --kernels fused --prompt short,long --quick

      - name: LFM2.5 under Metal's validation layer
        id: metal-validation
        if: ${{ !cancelled() && steps.build.outcome == 'success' && runner.os == 'macOS' }}
        timeout-minutes: 20
        env:
          SYNTHETIC: ${{ steps.download.outcome != 'success' && 'yes' || '' }}
          MTL_DEBUG_LAYER: "1"
          MTL_DEBUG_LAYER_ERROR_MODE: assert
        # With no worker process between, all that the layer says reaches the log.
        run: .github/measure.sh metal-validation --backend metal --kernels fused --prompt 600:16 --warmup 0 --runs 1 --in-process

      - name: Tests
        id: tests
        if: ${{ !cancelled() && steps.build.outcome == 'success' && runner.os != 'Windows' }}
        timeout-minutes: 60
        run: cargo test --release --locked --no-fail-fast

      # tests/cli uses std::os::unix, so it does not compile here.
      - name: The tests that compile on Windows
        id: some-tests
        if: ${{ !cancelled() && steps.build.outcome == 'success' && runner.os == 'Windows' }}
        timeout-minutes: 60
        run: |
          status=0
          cargo test --release --locked --no-fail-fast --bins --test revision -- --include-ignored || status=$?
          cargo test --release --locked --lib || status=$?
          cargo test --release --locked --doc || status=$?
          exit "$status"

      - name: Gate, compare and report, in place of tests/cli
        id: commands
        if: ${{ !cancelled() && steps.build.outcome == 'success' && runner.os == 'Windows' }}
        timeout-minutes: 10
        run: |
          bench=target/release/bench.exe
          tiny=(--catalog src/catalog/tiny.toml --synthetic --model tiny-llama-4bit --prompt 9:8)
          status=0
          # Both sides are one build, and the threshold is beyond any noise.
          "$bench" gate "${tiny[@]}" --baseline "$bench" --threshold 900% --max-time 20s || status=$?
          "$bench" run "${tiny[@]}" --out target/tiny.json
          "$bench" compare target/tiny.json target/tiny.json --threshold 900% || status=$?
          "$bench" report target/tiny.json --out target/tiny.html
          exit "$status"

      - name: Link the C library, and run a C program with it
        id: c-library
        if: ${{ !cancelled() && steps.build.outcome == 'success' && runner.os == 'macOS' }}
        timeout-minutes: 20
        run: .github/apple.sh c-library

      - name: Link bench for iOS
        id: ios-build
        if: ${{ !cancelled() && runner.os == 'macOS' }}
        timeout-minutes: 40
        run: .github/apple.sh ios-build

      - name: Link the C library for iOS
        id: ios-c-library
        if: ${{ !cancelled() && steps.ios-build.outcome == 'success' }}
        timeout-minutes: 20
        run: .github/apple.sh ios-c-library

      - name: Build the app with Xcode, unsigned
        id: ios-app
        if: ${{ !cancelled() && steps.ios-build.outcome == 'success' }}
        timeout-minutes: 15
        run: .github/apple.sh ios-app

      - name: Summary
        if: ${{ !cancelled() }}
        env:
          STEPS: ${{ toJSON(steps) }}
        run: .github/summary.sh >>"$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.runner }}
          path: evidence
          overwrite: true
