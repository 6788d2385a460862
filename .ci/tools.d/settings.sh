# shellcheck shell=bash
# What claude-code's sandbox needs. They stay off the machine's PATH, where codex would take this bwrap for its own.
[[ -x $TOOLS/sandbox/bin/socat ]] ||
  micromamba create --quiet --yes --root-prefix "$TOOLS/mamba" --prefix "$TOOLS/sandbox" --channel conda-forge bubblewrap socat
