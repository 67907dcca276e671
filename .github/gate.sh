#!/usr/bin/env bash
# The body of action.yml. It runs in the head's checkout, and keeps to macOS's bash 3.2.
set -euo pipefail
: "${GATE_BASE:=}" "${GATE_BUILD:=}" "${GATE_PROGRAM:=}" "${GATE_MODEL:=}" "${GATE_BENCH:=}"
: "${GATE_ARGUMENTS:=}" "${GATE_RESULTS:=}" "${GATE_LABEL:=}"
: "${GATE_EVENT_BASE:=}" "${GATE_PULL_REQUEST_HEAD:=}" "${GATE_ACCEPT:=}" "${GATE_DEFAULT_BRANCH:=}"

fail() { echo "error: $1" >&2; exit 2; }
# There is nothing to hold the change against, which is no fault of the change.
skip() { echo "**NOT JUDGED: $1.**" | tee -a "$GITHUB_STEP_SUMMARY"; exit 0; }

work=$(mktemp -d)
# The paths of the submodules that have a worktree in the base, innermost first.
submodules=()
# Pruning would also forget the user's own worktrees that are out of reach just now.
clean_up() {
  local path
  for path in ${submodules[@]+"${submodules[@]}"} ""; do
    git -C "./$path" worktree remove --force "$work/base/$path" 2>/dev/null || true
  done
  rm -rf "$work"
}
trap clean_up EXIT
# The list is never empty, which bash 3.2 would take for an unset variable.
read -r -d '' -a arguments <<<"--format markdown $GATE_ARGUMENTS" || true
names=(--commit "$(git rev-parse HEAD)" ${GATE_LABEL:+"--label=$GATE_LABEL"})
subject=${GATE_MODEL:-$GATE_PROGRAM}
program=$PWD/$GATE_PROGRAM

hello() { echo '{"op": "hello", "protocol": 1}' | "$1" worker 2>/dev/null | head -n 1 || true; }
is_worker() { [[ $(hello "$1") == *'"protocol"'* ]]; }
# Only bench's own worker gives its binary's hash.
is_bench() { [[ $(hello "$1") == *'"binary_sha256"'* ]]; }

# Sets `bench`, for a repository whose own program is none.
find_bench() {
  bench=${GATE_BENCH:-${RUNNER_TEMP:-$work}/ondevice-bench/bin/bench}
  if [ -z "$GATE_BENCH" ] && [ ! -x "$bench" ]; then
    command -v cargo >/dev/null || fail "there is no cargo to build bench with; set the input 'bench' to an installed one"
    cargo install --quiet --locked --path "$GITHUB_ACTION_PATH" --root "${bench%/bin/bench}"
  fi
  is_bench "$bench" || fail "$bench is not a bench; check the input 'bench'"
}

# A command that ends well without a verdict has measured nothing.
judge() {
  local status=0
  "$@" >"$work/verdict.md" || status=$?
  tee -a "$GITHUB_STEP_SUMMARY" <"$work/verdict.md"
  [ "$status" != 0 ] || grep -Eq '^\*\*(PASS|INCONCLUSIVE)' "$work/verdict.md" || fail "no verdict was written; check the input 'arguments'"
  exit "$status"
}

build_head() {
  if [ -z "$GATE_BUILD" ] && [ -z "$GATE_MODEL" ] && [ -f Cargo.toml ]; then
    GATE_BUILD="cargo build --release --locked"
  fi
  bash -c "$GATE_BUILD"
  [ -f "$subject" ] || fail "$subject does not exist; check the inputs 'build', 'program' and 'model'"
  [ -n "$GATE_MODEL" ] || is_worker "$program" ||
    fail "$GATE_PROGRAM does not answer the worker protocol; see docs/worker-protocol.md, or set the input 'model'"
}

# judge_head COMMAND OPTION...: runs that command of bench on the head's model or program.
judge_head() {
  if [ -n "$GATE_MODEL" ]; then
    find_bench
    judge "$bench" "$@" --model "$PWD/$GATE_MODEL" "${names[@]}" "${arguments[@]}"
  elif is_bench "$program"; then
    judge "$program" "$@" "${names[@]}" "${arguments[@]}"
  else
    find_bench
    judge "$bench" "$@" --worker "$(printf %q "$program") worker" "${names[@]}" "${arguments[@]}"
  fi
}

# A pull request's event can name a base that is hours older than the one that GitHub merged it into.
base_of_event() {
  local parents
  # In a shallow checkout, only the commit's own text names its parents.
  read -r -d '' -a parents < <(git cat-file commit HEAD | sed -n '1,/^$/s/^parent //p') || true
  if [ -n "$GATE_PULL_REQUEST_HEAD" ] && [ "${parents[1]:-}" = "$GATE_PULL_REQUEST_HEAD" ]; then
    echo "${parents[0]}"
  else
    echo "$GATE_EVENT_BASE"
  fi
}

# has_or_fetches REPOSITORY COMMIT
has_or_fetches() {
  git -C "$1" cat-file -e "$2^{commit}" 2>/dev/null || git -C "$1" fetch --quiet --depth=1 origin "$2"
}

# fill_submodules FOLDER: checks out the submodules of that repository of the base. FOLDER is empty, or ends in a slash.
fill_submodules() {
  local entry commit name path
  while IFS= read -r -d '' -u 3 entry; do
    [[ $entry == 160000\ * ]] || continue
    commit=${entry#* } name=${entry#*$'\t'}
    commit=${commit%% *} path=$1$name
    # The workflow has left this one out of the head too.
    [ -d "$path" ] && [ -z "$(ls -A "./$path")" ] && continue
    # The head's copy has the checkout's credentials, and most of the history.
    if [ -e "$path/.git" ] && has_or_fetches "./$path" "$commit"; then
      submodules=("$path" ${submodules[@]+"${submodules[@]}"})
      git -C "./$path" worktree add --quiet --detach "$work/base/$path" "$commit"
      fill_submodules "$path/"
    else
      # The change has removed or moved it, and the build may not need it.
      git -C "$work/base/$1" submodule --quiet update --init --recursive -- "$name" ||
        echo "warning: the base's submodule $path cannot be fetched, so the base is built without it" >&2
    fi
  done 3< <(git -C "$work/base/$1" ls-files --stage -z)
}

# Whether this run's result is the baseline from now on, even if it has regressed.
is_accepted() {
  local event=${GITHUB_EVENT_NAME:-} ref=${GITHUB_REF:-}
  [[ $event != pull_request* && $event != merge_group && $ref != refs/heads/gh-readonly-queue/* ]] || return 1
  case ${GATE_ACCEPT:-$event} in
    # A schedule always runs on the default branch, which its event may not name.
    true | schedule) return 0 ;;
    push | workflow_dispatch) [ "$ref" = "refs/heads/$GATE_DEFAULT_BRANCH" ] ;;
    *) return 1 ;;
  esac
}

[[ $GATE_ACCEPT =~ ^(true|false)?$ ]] || fail "the input 'accept' is '$GATE_ACCEPT'; give true or false, or leave it out"
if [ -n "$GATE_RESULTS" ]; then
  build_head
  mkdir -p "$GATE_RESULTS"
  is_accepted && arguments+=(--accept)
  [ -n "$(find "$GATE_RESULTS/" -iname '*.json')" ] || arguments+=(--allow-no-baseline)
  out=$GATE_RESULTS/$(date -u +%Y%m%dT%H%M%SZ)-$(git rev-parse --short HEAD).json
  judge_head run --reference-workload --baseline "$GATE_RESULTS" --out "$out" ${GATE_MODEL:+--across=weights}
fi

GATE_BASE=${GATE_BASE:-$(base_of_event)}
[ -n "$GATE_BASE" ] || fail "this event has no base commit; set the input 'base'"
[[ $GATE_BASE =~ ^0{40,}$ ]] && skip "this is a new branch, so it has no base commit"
if ! git cat-file -e "$GATE_BASE^{commit}" 2>/dev/null; then
  git fetch --quiet --depth=1 origin "$GATE_BASE" || fail "the base $GATE_BASE cannot be fetched; check the input 'base'"
  GATE_BASE=FETCH_HEAD
fi
git worktree add --quiet --detach "$work/base" "$GATE_BASE"
fill_submodules ""

build_head
# The head's compiled dependencies serve the base too, but what the head made must not pass for the base's.
if [ -d target ] && [ ! -e "$work/base/target" ]; then
  cp -Rp target "$work/base/target"
  case $subject in target/* | ./target/*) rm -f "$work/base/$subject" ;; esac
fi
(cd "$work/base" && find . -path ./target -prune -o -type f -exec touch {} + && bash -c "$GATE_BUILD") ||
  fail "the base does not build with the input 'build'; if this change adds what that builds, merge it without the gate"

if [ -n "$GATE_MODEL" ]; then
  [ -f "$work/base/$GATE_MODEL" ] || skip "the base has no $GATE_MODEL"
  judge_head gate --baseline-model "$work/base/$GATE_MODEL"
fi
is_worker "$work/base/$GATE_PROGRAM" || skip "the base's $GATE_PROGRAM is not a worker yet"
judge_head gate --baseline "$work/base/$GATE_PROGRAM"
