# shellcheck shell=sh disable=SC2015,SC3067 # Each `||` is meant for its whole line, and every Linux sh has `test -O`.
# What a host's sh runs. It is sent as one line in single quotes, through a login shell that may be fish or csh,
# so outside comments it holds no single quote, backslash or exclamation mark.
#
#   start BRIDGE-ARGUMENTS COPY...  runs the first intact copy of preflight, or says that there is none
#                                   and whether one may be sent compressed
#   keep COPY FILTER...             stores standard input as that copy, through `gzip -d` or `cat`
#
# A COPY is "SHA256:CKSUM", where CKSUM is what `cksum` prints for it.
given_path=$PATH
PATH=$PATH:/usr/bin:/bin
cd 2>/dev/null || cd / || exit
verb=$1
what=$2
shift 2

finish() {
  rm -f "$new"
  echo "preflight-says: $1"
  exit
}

start() {
  for copy in "$@"; do
    file=$place/bin/${copy%:*}
    # shellcheck disable=SC2086 # The bridge's arguments are plain words.
    [ -O "$place" ] && [ -O "$file" ] && [ -x "$file" ] && [ "$(cksum <"$file")" = "${copy#*:}" ] &&
      PATH=$given_path exec "$file" bridge $what
  done
}

keep() {
  umask 077
  mkdir -p "$place" && [ -O "$place" ] && chmod 700 "$place" && mkdir -p "$place/bin" || return
  # shellcheck disable=SC2012 # The names are hashes.
  ls -t "$place/bin" | sed 1,3d | while read -r old; do rm -f "$place/bin/$old"; done
  new=$place/bin/new.$$
  # Nothing can be written to a full disk, and nothing is executable on a noexec mount.
  echo >"$new" && chmod 700 "$new" && [ -x "$new" ] || {
    rm -f "$new"
    return
  }
  "$@" >"$new" && [ "$(cksum <"$new")" = "${what#*:}" ] || finish damaged
  # POSIX has no sha256sum, though nearly every host does.
  sum=$(sha256sum <"$new" 2>/dev/null) || sum=${what%:*}
  [ "${sum%% *}" = "${what%:*}" ] || finish damaged
  "$new" --version >/dev/null || finish unfit
  mv -f "$new" "$place/bin/${what%:*}" && finish kept
}

for place in "${XDG_CACHE_HOME:-$HOME/.cache}/preflight" "/var/tmp/.preflight-$USER" "/dev/shm/.preflight-$USER"; do
  [ -L "$place" ] || "$verb" "$@"
done
# preflight is compressed in several members, and a small gzip may stop after the first.
[ "$({ printf g | gzip; printf z | gzip; } 2>/dev/null | gzip -d 2>/dev/null)" = gz ] && takes=gzip || takes=plain
echo "preflight-says: absent $takes $(uname -s -m)"
