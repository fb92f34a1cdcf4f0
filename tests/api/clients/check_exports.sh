#!/usr/bin/env bash
# Usage: check_exports.sh LIBRARY HEADER
# The library must export the header's functions and nothing else, each with a
# version. It must get its allocator from libblockyard.so, which it looks for beside itself.
set -euo pipefail

declared=$(sed 's|//.*||' "$2" | grep -oP '^(?!typedef)[A-Za-z][\w*]* \K\w+(?=\()' | sort)
exported=$(nm --dynamic --defined-only --with-symbol-versions "$1" |
  sed -n 's/.* \(.*\)@@BLOCKYARD_.*/\1/p; t; / A BLOCKYARD_/!p' | sort)
diff <(echo "$declared") <(echo "$exported")

dynamic=$(readelf --dynamic "$1")
grep -F '[libblockyard.so.0]' <<<"$dynamic"
grep -E 'PATH.*(\[|:)\$ORIGIN:' <<<"$dynamic"
