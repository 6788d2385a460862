# shellcheck shell=bash
# The tests start it in namespaces of their own. Without systemd-sysv, it does not become this machine's init.
apt_install systemd
