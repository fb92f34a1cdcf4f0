#!/usr/bin/env bash
# Usage: version_test.sh VERSION
# Every file that repeats version.bzl's number agrees with it. //tests/api/core checks the header.
set -euxo pipefail

grep -Fx "    version = \"$1\"," MODULE.bazel
grep -Fx "__version__ = \"$1\"" python/blockyard/__init__.py
[[ $(grep -m 1 '^## ' CHANGELOG.md) == "## $1" ]]
