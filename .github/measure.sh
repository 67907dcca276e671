#!/usr/bin/env bash
# Measures LFM2.5, with random weights if SYNTHETIC is set, into evidence/NAME.json and evidence/NAME.txt.
#   .github/measure.sh NAME OPTION...
set -euo pipefail
name=$1
shift
target/release/bench run --model lfm2.5-4bit ${SYNTHETIC:+--synthetic} "$@" --out "evidence/$name.json" |
  tee "evidence/$name.txt"
