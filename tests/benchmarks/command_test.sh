#!/usr/bin/env bash
# Runs the benchmark as a user would, on the simulated device.
set -euo pipefail

benchmarks=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

expect() {
  grep -Eq -- "$1" "$scratch/out" || {
    echo "expected /$1/ in:"
    cat "$scratch/out"
    exit 1
  }
}

refuses() {
  local status=0
  "$benchmarks" --driver=simulated "$1" >"$scratch/out" 2>&1 || status=$?
  ((status == 2)) || echo "exit code $status" >"$scratch/out"
  expect "$2"
}

printf 'action,id,bytes,stream\nalloc,1,1073741824,1\nrecord,1,,0\nfree,1,,\nstep,,,\n' >"$scratch/mine.csv"
"$benchmarks" --driver=simulated --allocators=blockyard-pages --variants=slack:0% --sections=latency,lag,stalls \
  --traces=resnet50_train --json="$scratch/out.json" "$scratch/mine.csv" >"$scratch/out"
expect '^SIMULATED'
expect '^mine +blockyard-pages +1\.0[0-9]+ +yes'
expect '^geometric mean +blockyard-pages +1\.0[0-9]+ +2 of 2'
expect '^ +slack:0% '
expect 'p99\.9'
expect 'varied'
expect '^hit beside growth +blockyard-pages +[0-9.]+ +[0-9.]+ +[0-9.]+$'
expect '^changing phases +blockyard-pages +[0-9]'
expect 'step behind'
expect 'within 0 MiB'
python3 -m json.tool "$scratch/out.json" >"$scratch/out"
expect '"peak_requested_bytes": 1073741824'

"$benchmarks" --driver=simulated --allocators=blockyard --sections=replay --rounds=2 comb engine:1 >"$scratch/out"
expect '^geometric mean +blockyard-pages +1\.[0-9]+ +[0-2] of 2'

"$benchmarks" --driver=simulated --allocators=blockyard-pages --sections=calls,transfers >"$scratch/out"
expect '^64 B to device +blockyard +[0-9]'
expect '^recordStream +[0-9]'
expect '^8 threads +[0-9]'

refuses --allocators=tcmalloc 'not an allocator'
refuses --sections=replya 'not one of'
refuses --variants=slakc:0 'slakc'
refuses --limits=half 'not a number'
refuses missing.csv 'missing.csv: cannot open'
