#!/usr/bin/env bash
# Copies files into a folder that works from anywhere. The toolchain's shared libraries that they
# need go into its lib/, under private names, so that they cannot clash with a process's others.
# usage: stage_files.sh FOLDER PATCHELF STRIP PLACE=FILE...     (a PLACE that ends in / keeps the name)
set -euo pipefail

root=$1 patchelf=$2 strip=$3
shift 3
prefix=$(dirname "$(dirname "$(realpath "$patchelf")")")
mkdir -p "$root/lib"

binaries=()
declare -A libraries
for entry in "$@"; do
  source=${entry#*=} target="$root/${entry%%=*}"
  [[ "$target" == */ ]] && target+=$(basename "$source")
  install -D --mode=644 "$source" "$target"
  "$patchelf" --print-rpath "$target" &>/dev/null || continue
  binaries+=("$target")
  while read -r name _ path _; do
    # A process must have only one unwinder, so libgcc_s stays the system's.
    if [[ "$path" == "$prefix"/* && "$name" != libgcc_s.* ]]; then libraries[$name]=$path; fi
  done < <(ldd "$source")
done

for name in "${!libraries[@]}"; do
  cp --dereference "${libraries[$name]}" "$root/lib/haloconv-$name"
  binaries+=("$root/lib/haloconv-$name")
done

# Two copies of libstdc++ in a process would share their unique symbols whatever their names, and
# the second to load would corrupt its locale. So ours also gets private symbols.
symbols=$(mktemp)
trap 'rm "$symbols"' EXIT
"$prefix/bin/x86_64-conda-linux-gnu-nm" --dynamic --defined-only --without-symbol-versions \
  "${libraries["libstdc++.so.6"]}" | awk '$2 != "A" && !seen[$3]++ { print $3, "haloconv" $3 }' >"$symbols"

for binary in "${binaries[@]}"; do
  chmod 755 "$binary"
  "$strip" "$binary"
  "$patchelf" --rename-dynamic-symbols "$symbols" "$binary"
  renames=()
  for name in $("$patchelf" --print-needed "$binary"); do
    if [[ -v "libraries[$name]" ]]; then renames+=(--replace-needed "$name" "haloconv-$name"); fi
  done
  if ((${#renames[@]} > 0)); then "$patchelf" "${renames[@]}" "$binary"; fi
  if [[ "$binary" == "$root"/lib/* ]]; then "$patchelf" --set-soname "$(basename "$binary")" "$binary"; fi
  "$patchelf" --force-rpath --set-rpath \
    "\$ORIGIN/$(realpath --relative-to="$(dirname "$binary")" "$root/lib")" "$binary"
done
