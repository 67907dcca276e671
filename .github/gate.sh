#!/usr/bin/env bash
# The body of action.yml. It runs in the head's checkout.
set -euo pipefail
[ -n "$GATE_BASE" ] || { echo "error: this event has no base commit; set the input 'base'" >&2; exit 2; }
work=$(mktemp -d)
# Pruning would also forget the user's own worktrees that are out of reach just now.
trap 'git worktree remove --force "$work/base" 2>/dev/null || true; rm -rf "$work"' EXIT

git cat-file -e "$GATE_BASE^{commit}" 2>/dev/null || git fetch --quiet --depth=1 origin "$GATE_BASE"
git cat-file -e "$GATE_BASE^{commit}" 2>/dev/null || GATE_BASE=FETCH_HEAD
git worktree add --quiet --detach "$work/base" "$GATE_BASE"
bash -c "$GATE_BUILD"
# The head's compiled dependencies serve the base too.
if [ -d target ]; then cp -Rp target "$work/base/target"; fi
(cd "$work/base" && find . -path ./target -prune -o -type f -exec touch {} + && bash -c "$GATE_BUILD")

read -r -d '' -a arguments <<<"$GATE_ARGUMENTS" || true
program=$PWD/$GATE_PROGRAM
if "$program" gate --help >/dev/null 2>&1 </dev/null; then
  harness=("$program" gate)
else
  # The program is only a worker, so this action's own bench drives both sides.
  cargo install --quiet --locked --path "$GITHUB_ACTION_PATH" --root "$work/harness"
  harness=("$work/harness/bin/bench" gate --worker "$(printf %q "$program") worker")
fi
"${harness[@]}" --baseline "$work/base/$GATE_PROGRAM" --format markdown "${arguments[@]}" | tee -a "$GITHUB_STEP_SUMMARY"
