#!/usr/bin/env bash
# Another Bazel workspace, outside the checkout, builds blockyard as a module
# and runs on it. Through WORKSPACE, it gets as far as the analysis.
set -euo pipefail

checkout=$(readlink -f "$(dirname "$(readlink -f "$0")")/../..")
scratch=$(mktemp -d)
cp -r "$checkout/examples/bazel" "$scratch/example"
cd "$scratch/example"
sed -i "s|\"../..\"|\"$checkout\"|" MODULE.bazel WORKSPACE

bazel() { env -u TEST_TMPDIR "$checkout/bazelw" --nohome_rc --output_base="$scratch/output" "$@"; }
trap 'bazel shutdown; chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT

rules=$checkout/third_party/offline_rules
bazel build --nobuild --noenable_bzlmod \
  --override_repository=rules_cc="$rules/rules_cc" \
  --override_repository=rules_java_builtin="$rules/rules_java" \
  --override_repository=rules_python="$rules/rules_python" //:example

# With no registry at hand, each module that Bazel itself needs has a stand-in.
mkdir "$scratch/modules"
cp -r "$rules"/rules_{cc,java,python} "$(bazel info --noenable_bzlmod install_base)/platforms" "$scratch/modules"
modules=()
for name in apple_support buildozer platforms protobuf rules_{cc,java,license,proto,python} zlib; do
  mkdir -p "$scratch/modules/$name"
  echo "module(name = '$name')" >"$scratch/modules/$name/MODULE.bazel"
  modules+=(--override_module="$name=$scratch/modules/$name")
done
echo "use_repo(use_extension('//host:extension.bzl', 'host_platform'), 'host_platform')" \
  >>"$scratch/modules/platforms/MODULE.bazel"

# The program's own repositories have the names of blockyard's, and nothing in them.
echo "empty = use_repo_rule('@bazel_tools//tools/build_defs/repo:local.bzl', 'new_local_repository')" >>MODULE.bazel
mkdir empty
for name in abseil cuda hip nlohmann_json zlib; do
  echo "empty(name = '$name', path = 'empty', build_file_content = '#')" >>MODULE.bazel
done

# Every source is compiled again, which is quicker without optimisation.
source "$checkout/tools/precompile.sh"
precompile "$checkout" "$scratch/include"

# The sandbox has a /tmp of its own, which would hide a checkout there.
bazel build --noenable_workspace --lockfile_mode=off "${modules[@]}" --sandbox_add_mount_pair="$checkout" \
  --compilation_mode=fastbuild "${precompiled[@]}" //:example

output=$(BLOCKYARD_CONF=driver:simulated bazel-bin/example)
diff <(echo "settled for 33554432 bytes") <(echo "$output")
