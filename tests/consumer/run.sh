#!/usr/bin/env bash
# Builds and runs examples/consumer outside the checkout, with plain `bazel`: by path and by git URL,
# with WORKSPACE and with MODULE.bazel. Also builds examples/plugin there, and loads it.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
"$root/tools/offline_modules.sh" "$scratch/modules"
eval "$("$root/bazelw" env)"

# The working tree as it is, committed or not.
git init --quiet --bare "$scratch/haloconv.git"
snapshot() { git --git-dir="$scratch/haloconv.git" --work-tree="$root" -c user.name=test -c user.email=test "$@"; }
git -C "$root" ls-files --cached --others --exclude-standard -z |
  (cd "$root" && snapshot update-index --add --remove -z --stdin)
snapshot commit --quiet --message=snapshot
remote="remote = \"file://$scratch/haloconv.git\", commit = \"$(snapshot rev-parse HEAD)\""

cp -r "$root/examples/consumer" "$scratch/consumer"
cd "$scratch/consumer"
mkdir examples
cp -r "$root/examples/plugin" examples/
startup=(--batch --output_base="$scratch/output")
# The sandbox's own empty /tmp would hide a checkout that lies there.
flags=(--repository_disable_download --incompatible_strict_action_env --noshow_progress --sandbox_add_mount_pair=/tmp
  --disk_cache="$(dirname "$HALOCONV_TOOLCHAIN")/disk")

# usage: consume DESCRIPTION [STARTUP_FLAG]
consume() {
  echo "== $1"
  bazel "${startup[@]}" "${@:2}" run "${flags[@]}" //:many_shapes | grep '^1000 shapes were right'
}

sed -i "s|\"../..\"|\"$root\"|" WORKSPACE MODULE.bazel
consume "WORKSPACE, by path"
# Every CUDA kernel would compile anew here. Where none can run, two files show that the rule works.
cuda=@haloconv//ops/conv/cuda:step_kernels
if nvidia-smi --list-gpus &>/dev/null; then cuda=//:many_shapes_cuda; fi
bazel "${startup[@]}" build "${flags[@]}" --nobuild //:many_shapes_cuda
bazel "${startup[@]}" build "${flags[@]}" "$cuda" //examples/plugin:pooling
(cd "$root" && ./bazelw run //tools:haloconv -- list --plugin "$scratch/consumer/bazel-bin/examples/plugin/libpooling.so") |
  grep max_pool_cpu
consume "MODULE.bazel, by path" --bazelrc="$scratch/modules/bazelrc"

sed -i -e 's|^local_repository(|load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")\ngit_repository(|' \
  -e 's|^local_path_override(|git_override(|' -e "s|path = .*|$remote,|" WORKSPACE MODULE.bazel
consume "WORKSPACE, by git URL"
consume "MODULE.bazel, by git URL" --bazelrc="$scratch/modules/bazelrc"
