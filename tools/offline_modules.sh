#!/usr/bin/env bash
# Lets a MODULE.bazel workspace build with no registry. Writes modules that stand in for Abseil,
# protobuf and Bazel's own dependencies, taken from the toolchain, and a bazelrc that selects them.
# usage: offline_modules.sh FOLDER      then: bazel --bazelrc=FOLDER/bazelrc build ...
set -euo pipefail

mkdir -p "${1:?give a folder to write}/registry/modules"
folder=$(realpath "$1")
cd "$(dirname "${BASH_SOURCE[0]}")/.."
./bazelw fetch @com_google_absl//:all @com_google_protobuf//:protobuf @rules_python//python:all \
  @platforms//os:linux
external="$(./bazelw info output_base)/external"

printf 'common --enable_bzlmod --lockfile_mode=off --registry=file://%s/registry\n' "$folder" >"$folder/bazelrc"

# usage: module NAME REPOSITORY [LINE...]
module() {
  local target="$folder/$1"
  mkdir -p "$target"
  if [[ -n "$2" ]]; then cp -a --remove-destination "$external/$2/." "$target"; fi
  printf '%s\n' "module(name = '$1')" "${@:3}" >"$target/MODULE.bazel"
  echo "common --override_module=$1=$target" >>"$folder/bazelrc"
}

rules_cc="bazel_dep(name = 'rules_cc')"
module abseil-cpp com_google_absl "$rules_cc"
module protobuf com_google_protobuf "$rules_cc" "bazel_dep(name = 'abseil-cpp', repo_name = 'com_google_absl')"
module platforms platforms "host = use_extension('//host:extension.bzl', 'host_platform')" \
  "use_repo(host, 'host_platform')"
for name in rules_cc rules_python; do module "$name" "$name"; done
for name in apple_support buildozer rules_java rules_license rules_proto zlib; do module "$name" ""; done
