#!/usr/bin/env bash
# A CMake project builds blockyard from source and runs on it, and gets the same
# libraries as Bazel's: the same names, exporting the same versioned symbols.
set -euo pipefail

checkout=$(readlink -f "$(dirname "$(readlink -f "$0")")/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Every source is compiled again, which is quicker without optimisation.
source "$checkout/tools/precompile.sh"
precompile "$checkout" "$scratch/include"
flags="-std=c++20 -fPIC -fstack-protector -Werror=invalid-pch -include $scratch/include/precompiled.h"
cmake -S "$checkout/examples/cmake-source" -B "$scratch/build" -DCMAKE_BUILD_TYPE=Debug \
  -DCMAKE_CXX_FLAGS_DEBUG="$flags"
cmake --build "$scratch/build" --parallel "$(nproc)"

output=$(BLOCKYARD_CONF=driver:simulated "$scratch/build/example")
diff <(echo "1000 allocations, at most 1048576 bytes at once") <(echo "$output")

interface() {
  readelf --dynamic "$1" | grep -o 'soname: .*'
  nm --dynamic --defined-only --with-symbol-versions "$1" | cut -d ' ' -f 2- | grep -v '^A '
}
for library; do
  interface "$library" >"$scratch/bazel"
  interface "$scratch/build/_deps/blockyard-build/${library##*/}" >"$scratch/cmake"
  diff "$scratch/bazel" "$scratch/cmake"
done
