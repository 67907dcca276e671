name: bench gate
description: Measures a change against its base, or against stored results, and fails on a regression.

inputs:
  arguments:
    description: Options for `bench gate`, or with `results` for `bench run`, split at white space.
    default: --prompt short --threshold 5%
  base:
    description: The commit to measure against, which the checkout must be able to fetch. The default is the first parent of a pull request's merge commit, the base of a merge group, or the commit before a push.
  build:
    description: The command that builds one side, run in that side's checkout. For a program in a repository with a Cargo.toml, the default is `cargo build --release --locked`.
  program:
    description: What that command makes, a bench or a program that answers `PROGRAM worker`.
    default: target/release/bench
  model:
    description: A model file that the repository holds or `build` makes. It is then what is compared, in place of `program`.
  results:
    description: A folder of earlier results. Only the head is then built and measured, it is judged against those, and its result joins them.
  accept:
    description: With `results`, whether a result that regressed becomes the baseline, `true` or `false`. By default it does for a push or a scheduled or manual run on the default branch. It never does for a pull request or in a merge queue.
  label:
    description: The name that a saved result gets.
    default: ${{ github.head_ref || github.ref_name }}
  bench:
    description: An installed bench, for when `program` is none. Without it, cargo builds one in `$RUNNER_TEMP/ondevice-bench`, unless it is there.

runs:
  using: composite
  steps:
    - shell: bash
      # Inputs go through the environment, so that none is read as shell code by accident.
      env:
        GATE_ACCEPT: ${{ inputs.accept }}
        GATE_ARGUMENTS: ${{ inputs.arguments }}
        GATE_BASE: ${{ inputs.base }}
        GATE_BUILD: ${{ inputs.build }}
        GATE_BENCH: ${{ inputs.bench }}
        GATE_DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        GATE_EVENT_BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
        GATE_LABEL: ${{ inputs.label }}
        GATE_MODEL: ${{ inputs.model }}
        GATE_PROGRAM: ${{ inputs.program }}
        GATE_PULL_REQUEST_HEAD: ${{ github.event.pull_request.head.sha }}
        GATE_RESULTS: ${{ inputs.results }}
      run: bash "$GITHUB_ACTION_PATH/.github/gate.sh"
