# shellcheck shell=bash
# Much of each compilation goes on the same library headers. Scripts that build
# the allocator a second time source this to parse those once. The plain build
# does not, so it still finds a missing #include.

# precompile CHECKOUT FOLDER FLAG...: precompiles what the allocator includes,
# for a build with those flags. Sets `precompiled` to the arguments for Bazel.
precompile() {
  local checkout=$1 folder=$2
  shift 2
  mkdir -p "$folder"
  grep -rhE --include='*.h' --include='*.cc' '^#include ("absl/.*"|<[a-z_]+>)$' \
    "$checkout"/{allocator,base,driver,stream} | sort -u >"$folder/precompiled.h"
  "${CXX:-g++}" -std=c++20 -fPIC -fstack-protector -fno-omit-frame-pointer -U_FORTIFY_SOURCE "$@" \
    -isystem "$("$checkout/third_party/fetch" libraries)/include" -x c++-header "$folder/precompiled.h" || return
  # shellcheck disable=SC2034 # The caller reads it.
  precompiled=(
    {--repo_env,--action_env}=CPLUS_INCLUDE_PATH="$folder"
    --sandbox_add_mount_pair="$folder"
    --per_file_copt='\.cc$,-^(//)?tests[/:]@-include,precompiled.h,-Winvalid-pch'
  )
}
