#!/usr/bin/env bash
# Runs one fuzz target under AddressSanitizer and UndefinedBehaviorSanitizer, for ten minutes unless
# a flag says otherwise. Its corpus and findings stay in the cache folder that it prints.
# usage: run.sh problem|plan|tuning|table|boundary [LIBFUZZER FLAGS...]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

export HALOCONV_FUZZ_TARGET=${1:?name a target}
prefix=$(third_party/prefix.sh fuzzing)
./bazelw build --config=fuzz --repo_env=CC="$prefix/bin/clang" //tests/fuzz:fuzzer

export HALOCONV_FUZZ_CORPUS="$prefix-corpus/$1"
mkdir -p "$HALOCONV_FUZZ_CORPUS"
echo "The corpus is in $HALOCONV_FUZZ_CORPUS"
# As in .bazelrc, for the prebuilt libraries.
export ASAN_OPTIONS=alloc_dealloc_mismatch=0:detect_container_overflow=0
PATH="$prefix/bin:$PATH" exec bazel-bin/tests/fuzz/fuzzer -max_total_time=600 -max_len=8192 \
  -timeout=60 -malloc_limit_mb=512 -artifact_prefix="$HALOCONV_FUZZ_CORPUS-" "${@:2}" \
  "$HALOCONV_FUZZ_CORPUS"
