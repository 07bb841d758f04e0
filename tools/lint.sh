#!/usr/bin/env bash
# Runs the formatters in checking mode, the linters and the type checker. With --fix, reformats.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

linters=$(third_party/prefix.sh linters)
PATH="$linters/bin:$PATH"

# usage: on PATTERNS COMMAND...
on() {
  read -ra patterns <<<"$1"
  git ls-files -z --cached --others --exclude-standard "${patterns[@]}" | xargs -0 "${@:2}"
}
sources='*.h *.c *.cc *.cu *.cuh *.proto'
starlark='*BUILD *WORKSPACE *.bzl *.bazel'

if [[ "${1:-}" == --fix ]]; then
  on "$sources" clang-format -i
  on "$starlark" buildifier --lint=fix
  ruff check --fix-only --quiet .
  ruff format --quiet .
  exit
fi

on "$sources" clang-format --dry-run --Werror
on "$starlark" buildifier --mode=check --lint=warn
on '*.sh bazelw tests/run .ci/run' shellcheck
ruff format --check .
ruff check .
"$(third_party/venv.sh)/bin/mypy" &
./bazelw build //... --keep_going --aspects=//tools:clang_tidy.bzl%clang_tidy --output_groups=tidy \
  --aspects_parameters=linters="$linters"
wait $!
