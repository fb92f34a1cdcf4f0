#!/usr/bin/env bash
# Runs the comparison with PyTorch's model as a user would.
set -euo pipefail

versus=$1
out=$TEST_TMPDIR/out

expect() {
  grep -Eq -- "$1" "$out" || {
    echo "expected /$1/ in:"
    cat "$out"
    exit 1
  }
}

refuses() {
  "$versus" "$1" >"$out" 2>&1 && echo "exit code 0" >"$out"
  expect "$2"
}

"$versus" --write="$TEST_TMPDIR/mine.csv" comb:1:gib=2
"$versus" --quick --generated=2 --kinds=engine "$TEST_TMPDIR/mine.csv" resnet50_train >"$out"
expect '^SIMULATED'
expect '^mine +2048 +-/1\.[0-9]+ (met|MISSED)'
expect '^  reserved +[0-2] of 2 .* [0-2] of 2 '
expect '1 recorded jobs: geometric mean 1\.0'

# Pages of 2 MiB cost ten times the calls of PyTorch's.
"$versus" --targets=time --options=page_size:2MiB layers >"$out"
expect '^layers +66112 +[0-9]+/149 MISSED +330[0-9]{2}\+0/3307'

"$versus" --targets=limit comb >"$out"
expect '^comb +4096 +1\.[0-9]+/1\.125 '
"$versus" --search=5 --targets=reserved engine:1 >"$out"
expect '^reserved +[01]\.[0-9]+ +engine:1'
"$versus" --list >"$out"
expect '^serving +gib=1\.\.70 '

refuses --targets=speed 'no target'
refuses --options=slakc:0 'slakc'
refuses serving:1:gib=900 'gib must be from 1 to 70'
refuses missing.csv 'missing.csv: cannot open'
