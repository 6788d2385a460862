# shellcheck shell=bash disable=SC2016
# Bare roots with only sshd, made once. They reach the same mirrors and registry as this machine.
apt_install mmdebstrap unzip zip
apt-config dump | grep -E '^Acquire::(Check-|https?::Proxy)' >"$TOOLS/bare.conf" || true
own=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# bare_root FOLDER CODENAME
bare_root() {
  [[ ! -d $TOOLS/$1 ]] || return 0
  local new=$TOOLS/$1.new
  rm -rf "$new"
  apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' 'Origin: Debian' |
    sed "s/ $own/ $2/" | sort -u |
    mmdebstrap --quiet --variant=minbase --include=openssh-server --aptopt="$TOOLS/bare.conf" "$2" "$new" -
  mkdir -p "$new/usr/local/share"
  [[ ! -d /usr/local/share/ca-certificates ]] || cp -rL /usr/local/share/ca-certificates "$new/usr/local/share"
  echo "registry=$(npm config get registry)" >"$new/etc/npmrc"
  mv "$new" "$TOOLS/$1"
}
bare_root bare "$own"
# Debian 13, or 12 on a machine that is 13 itself.
bare_root bare-other "$([[ $own == trixie ]] && echo bookworm || echo trixie)"
[[ -x $TOOLS/actionlint/bin/actionlint ]] ||
  micromamba create --quiet --yes --root-prefix "$TOOLS/mamba" --prefix "$TOOLS/actionlint" --channel conda-forge actionlint
