# shellcheck shell=sh
# The agent's own shell reads this, be it bash, zsh or sh. Calls of these functions follow it.
# Each fact is a line: pf|KIND|NAME|VALUE

pf_say() { printf 'pf|%s|%s|%s\n' "$1" "$2" "$3"; }

pf_lines() { while IFS= read -r pf_line || [ -n "$pf_line" ]; do pf_say "$1" "$2" "$pf_line"; done; }

pf_find() { pf_say program "$1" "$(command -v "$1" 2>/dev/null)"; }

# A version manager's shim may wait for a download. `timeout` cannot run a shell's function.
pf_run() {
  case "$(command -v timeout) $(command -v "$1")" in
    /*' '/*) timeout 10 "$@" </dev/null ;;
    *) "$@" </dev/null ;;
  esac
}

# pf_try NAME COMMAND...
pf_try() {
  pf_name=$1
  shift
  pf_status=0
  pf_output=$(pf_run "$@" 2>&1) || pf_status=$?
  pf_say status "$pf_name" "$pf_status"
  printf '%.2000s' "$pf_output" | pf_lines output "$pf_name"
}

# Only a real write shows what a sandbox allows. It goes to the nearest directory that exists.
pf_can_write() (
  pf_dir=$1
  while [ ! -e "$pf_dir" ] && [ "${pf_dir%/*}" != "$pf_dir" ]; do pf_dir=${pf_dir%/*}; done
  [ -e "$pf_dir" ] || [ -z "$pf_dir" ] || pf_dir=.
  true >>"$pf_dir/.preflight-rehearsal"
) 2>/dev/null

# pf_cache NAME DIR [COMMAND...], where COMMAND prints the real directory.
pf_cache() {
  pf_name=$1 pf_cache=$2
  shift 2
  pf_can_write "$pf_cache" && return
  if [ $# -gt 0 ] && pf_asked=$(pf_run "$@" 2>/dev/null) && [ -n "$pf_asked" ]; then
    pf_cache=$pf_asked
    pf_can_write "$pf_cache" && return
  fi
  pf_say unwritable "$pf_name" "$pf_cache"
}

for pf_name in cp mv rm; do pf_say alias "$pf_name" "$(alias "$pf_name" 2>/dev/null)"; done
pf_say shell options "$-"
