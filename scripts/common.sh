# Sourced by every script: stops at errors, and works from the repository's root.
set -euo pipefail
FP8_BUILD_DIR=$(realpath -m "${FP8_BUILD_DIR:-$(dirname "${BASH_SOURCE[0]}")/../build}")
export FP8_BUILD_DIR
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# `stage NAME COMMAND...` goes on past a failure; `summarize` lists the stages, and fails if one did.
summary=() status=0
stage() {
  local name=$1 start=$SECONDS verdict=passed
  shift
  printf '\n== %s\n' "$name"
  "$@" || verdict=FAILED status=1
  summary+=("$(printf '%-14s %s in %d s' "$name" $verdict $((SECONDS - start)))")
}

summarize() {
  printf '\n== Summary of %s\n' "$0"
  printf '%s\n' "${summary[@]}"
  return $status
}
