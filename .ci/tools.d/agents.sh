# shellcheck shell=bash
apt_install e2fsprogs fuse3 hyperfine iproute2 jq python3-venv shellcheck strace time util-linux
command -v npm >/dev/null || apt_install nodejs npm
npm_install agents @openai/codex @anthropic-ai/claude-code @google/gemini-cli opencode-ai
npm_install codex-0.142.4 @openai/codex@0.142.4
