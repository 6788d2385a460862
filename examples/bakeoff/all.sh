#!/bin/bash
# Has each agent do each task in tasks/, four runs at a time.
set -euo pipefail
for prompt in tasks/*.md; do
  for agent in codex claude gemini; do
    echo "runs/$agent/$(basename "$prompt" .md).json"
  done
done | xargs -d '\n' -n 1 -P 4 ./attempt.sh
