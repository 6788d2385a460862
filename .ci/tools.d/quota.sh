# shellcheck shell=bash
apt_install openssl redis-server
pip_install pyrate pyrate-limiter filelock 'redis[hiredis]'
