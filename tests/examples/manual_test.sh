#!/usr/bin/env bash
# Runs the programs of examples/api on the simulated driver, and checks that the
# manual quotes their code and output truly.
set -euo pipefail
export BLOCKYARD_CONF=driver:simulated

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

expect() {
  local program=$1 output
  shift
  output=$("examples/api/$program")
  [[ $output == "$(printf '%s\n' "$@")" ]] || fail "$program printed:" "$output"
}

expect blocks 'usable: 1024' 'reserved: 32 MiB'
expect pools 'locked: 64 MiB' 'released: 0 MiB'
expect hooks 'got 64 MiB' 'attempt 0 at 32 MiB on device 0' 'gave back 64 MiB'
expect buffers '2 blocks on the device' 'no room for the huge one'

message=$(examples/api/out_of_memory)
[[ $(<docs/troubleshooting.md) == *$'```text\n'"$message"$'\n```'* ]] ||
  fail "docs/troubleshooting.md should show:" "$message"

# A quote may be indented and wrapped differently.
sources=$(cat examples/api/*.{c,cc,h} | tr -d ' \n')
for page in docs/c-api.md docs/cpp.md; do
  # The sections from CCCL on need other libraries, and have tests of their own.
  quotes=$(awk '/^## CCCL/ { exit } /^```$/ { if (on) print ""; on = 0 } on { printf "%s", $0 } /^```c(pp)?$/ { on = 1 }' "$page")
  [[ -n $quotes ]] || fail "$page quotes no code"
  while read -r quote; do
    [[ $sources == *"${quote// /}"* ]] || fail "no example has this code of $page:" "$quote"
  done <<<"$quotes"
done
