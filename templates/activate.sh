# shellcheck shell=bash disable=SC1090
# Keeps the tools of `preflight run` and `preflight shell` first on PATH, after bash's start-up files have had their say.
# It is the rc file of an interactive shell, and BASH_ENV for any other.
if [[ $- == *i* ]]; then
  [[ ! -r ~/.bashrc ]] || . ~/.bashrc
else
  [[ ! -r ${PREFLIGHT_BASH_ENV-} ]] || . "$PREFLIGHT_BASH_ENV"
fi
# A script keeps the PATH that it was given, which may begin with a project's own environment.
if [[ $- == *i* ]] || shopt -q login_shell; then
  [[ $PATH == "$PREFLIGHT_TOOLS/bin:"* ]] || export PATH="$PREFLIGHT_TOOLS/bin:$PATH"
fi
