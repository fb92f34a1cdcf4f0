#!/usr/bin/env bash
# Usage: graph_test.sh PROGRAM
set -euo pipefail
BLOCKYARD_CONF=driver:simulated "$1" 2>&1 | diff - <(printf 'launch %d gave %d\n' 1 1 2 2 3 3)
