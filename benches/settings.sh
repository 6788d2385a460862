#!/bin/bash
# benches/settings.sh [COUNT [SEED]]: composes COUNT sets of settings for each agent (200), from SEED on (0), and counts
# how often a plain check disagrees with the real agent. The compositions that were once misjudged come first.
# Needs root and what .ci/tools installs. Each batch runs on a throwaway copy of this machine.
set -euo pipefail
cd "$(dirname "$0")/.."
count=${1:-200} seed=${2:-0}
[[ $# -le 2 && $count$seed =~ ^[0-9]+$ ]] || { echo "usage: $0 [COUNT [SEED]], both whole numbers" >&2; exit 2; }
count=$((10#$count)) seed=$((10#$seed))
tests=$(cargo test --locked --test cli --no-run --message-format json | jq -r 'select(.profile.test).executable')

# A test has a deadline, which a batch of 20 stays well within.
batches=(known)
for ((first = seed, end = seed + count; first < end; first += 20)); do
  batches+=("$first..$((first + 20 < end ? first + 20 : end))")
done
log=$(mktemp) status=0
for batch in "${batches[@]}"; do
  echo "cases $batch" >&2
  PREFLIGHT_TEST_CASES=$batch "$tests" --ignored agents::composed --nocapture >>"$log" 2>&1 || status=1
done

# Each case has a line: the agent, how the check compares, what became of the job, and the composition.
cases() { grep -o $'case\t.*' "$log" | cut -f2-; }
cases | cut -f1-3 | sort | uniq -c
cases | grep -v $'\tagrees\t' || true
if ((status)); then echo "what each side said is in $log" >&2; else rm "$log"; fi
exit $status
