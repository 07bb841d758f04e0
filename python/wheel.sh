#!/usr/bin/env bash
set -euo pipefail
exec "$HALOCONV_WHEEL_TOOLS/bin/python" -I python/make_wheel.py python/package.tar.gz \
  "$BUILD_WORKSPACE_DIRECTORY" "${1:-dist}"
