#!/bin/bash
# attempt.sh runs/AGENT/TASK.json: has AGENT do tasks/TASK.md in a new worktree of ~/repo, and leaves that receipt.
# The argument is what `preflight report --repeat` prints, so a repeat is the same command.
set -euo pipefail
agent=$(basename "$(dirname "$1")")
task=$(basename "$1" | sed -E 's/\.jsonl?(\.gz)?$//')
run=$PWD/runs/$agent/$task
prompt=$PWD/tasks/$task.md
tree=$HOME/worktrees/$agent-$task

# Each reads its prompt from standard input.
case $agent in
  codex) command=(codex exec --json --dangerously-bypass-approvals-and-sandbox) ;;
  claude) command=(claude -p --output-format stream-json --verbose --dangerously-skip-permissions) ;;
  gemini) command=(gemini -o stream-json --yolo) ;;
  *) echo "attempt.sh: $1 names no agent" >&2; exit 1 ;;
esac
[[ -f $prompt ]] || { echo "attempt.sh: there is no $prompt" >&2; exit 1; }

# An earlier attempt's worktree is moved aside. git can fail if two are added at once.
mkdir -p "runs/$agent" spoiled "$(dirname "$tree")"
(
  flock --wait 600 9
  git -C ~/repo worktree prune
  [[ ! -e $tree ]] || git -C ~/repo worktree move "$tree" "$(mktemp -u "$tree.spoiled.XXXX")"
  git -C ~/repo worktree add --quiet --detach "$tree"
) 9>"$(dirname "$tree")/.lock"

# So are its files, since it has been paid for. That comes last, so that it stays in the report if this one cannot start.
aside=
for file in "$run".{json,jsonl,stderr,requests.jsonl}{,.gz}; do
  [[ ! -e $file ]] || mv "$file" "${aside:=$(mktemp -d "spoiled/$agent-$task.XXXX")}"
done

# Its status says little, so that is left to the report.
cd "$tree"
# shellcheck disable=SC2094 # --trace only watches the file
preflight run --quota gateway --stall 10m --label "agent=$agent" --label "task=$task" \
  --receipt "$run.json" --trace "$run.jsonl" -- "${command[@]}" <"$prompt" >"$run.jsonl" 2>"$run.stderr" || true
