#!/usr/bin/env bash
# Packs programs, with the toolchain's shared libraries that they need, into an archive that runs
# from any folder.
# usage: make_bundle.sh ARCHIVE PATCHELF STRIP FOLDER=FILE...     (FOLDER may end in /NEW_NAME)
set -euo pipefail

archive=$1 patchelf=$2 strip=$3
shift 3
prefix=$(dirname "$(dirname "$(realpath "$patchelf")")")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root="$stage/haloconv"
mkdir -p "$root/lib"

for entry in "$@"; do
  source=${entry#*=} target="$root/${entry%%=*}"
  [[ "$target" == */ ]] && target+=$(basename "$source")
  install -D --mode=644 "$source" "$target"
  "$patchelf" --print-rpath "$target" &>/dev/null || continue
  chmod +x "$target"
  ldd "$target" | awk -v prefix="$prefix/" 'index($3, prefix) == 1 { print $3 }' |
    xargs -r cp --no-clobber --dereference --target-directory="$root/lib"
  "$strip" "$target"
  "$patchelf" --force-rpath --set-rpath \
    "\$ORIGIN/$(realpath --relative-to="$(dirname "$target")" "$root/lib")" "$target"
done
# These alone come with their debugging information.
"$strip" "$root"/lib/libstdc++.so.* "$root"/lib/libgcc_s.so.*
tar --create --gzip --file="$archive" --directory="$stage" --sort=name --mtime=@0 --owner=0 --group=0 haloconv
