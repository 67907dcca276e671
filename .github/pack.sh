#!/usr/bin/env bash
# Makes a release's archives, SHA256SUMS and notes.md in the current folder. BUILDS has a folder for each
# system, with its program. Any phone's may be missing, and the notes then say so.
#   .github/pack.sh BUILDS
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
builds=$1

# pack SYSTEM PROGRAM PHONE...
pack() {
  local system=$1 program=$2 phone files=("$2")
  for phone in "${@:3}"; do
    [ -f "$builds/$phone/bench" ] || continue
    install -m 755 "$builds/$phone/bench" "$builds/$system/bench-$phone"
    files+=("bench-$phone")
  done
  # An artifact does not keep its files' modes.
  chmod 755 "$builds/$system/$program"
  tar czf "bench-$system.tar.gz" -C "$builds/$system" "${files[@]}" -C "$root" LICENSE README.md
}

pack macos-arm64 bench android ios
pack linux-x86-64 bench android
pack linux-arm64 bench android
pack windows-x86-64 bench.exe android
sha256sum bench-*.tar.gz >SHA256SUMS

for phone in android ios; do
  [ -f "$builds/$phone/bench" ] ||
    echo "These archives lack \`bench-$phone\`, whose build failed. Install bench from source, and \`bench setup $phone\` compiles it."
done | tee notes.md
