#!/bin/sh
# first-boot URL SHA256 [FLAG]...: downloads preflight from URL, unless that is empty, and applies the profile.
set -eu
url=$1 sha256=$2
shift 2
export HOME=/root PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
cd
fail() { echo "preflight: $1" >&2 && exit 2; }

if [ -n "$url" ]; then
  new=/usr/local/bin/.preflight.new
  trap 'rm -f $new' EXIT
  # Wherever there is cloud-init, there is Python. A new machine's network may need a moment.
  fetch='import sys, urllib.request; urllib.request.urlretrieve(*sys.argv[1:])'
  for pause in 1 2 4 8 16 last; do
    timeout 300 python3 -c "$fetch" "$url" $new && break
    [ $pause != last ] || fail "cannot download $url"
    sleep $pause
  done
  [ "$(sha256sum <$new)" = "$sha256  -" ] || fail "$url does not have the SHA-256 $sha256"
  chmod 755 $new
  set -- $new apply --install "$@"
else
  command -v preflight >/dev/null || fail "this image has no preflight; make the user data with --url"
  set -- preflight apply "$@"
fi

# With no profile named, apply takes the one that this record holds.
mkdir -p .local/state/preflight
chmod 700 .local/state/preflight
install -m 600 /var/lib/preflight/profile.json .local/state/preflight/applied.json
"$@"
