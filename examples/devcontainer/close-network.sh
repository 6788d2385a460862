#!/bin/sh
# Refuses every new outgoing connection, except name look-ups and HTTPS to the hosts that are listed here.
set -eu
hosts="api.anthropic.com github.com"

ipset create -exist allowed hash:ip
for host in $hosts; do
  getent ahostsv4 "$host" | while read -r address _; do ipset add -exist allowed "$address"; done
done
for table in iptables ip6tables; do
  $table -P OUTPUT DROP
  $table -F OUTPUT
  $table -A OUTPUT -o lo -j ACCEPT
  $table -A OUTPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT
  $table -A OUTPUT -p udp --dport 53 -j ACCEPT
done
iptables -A OUTPUT -p tcp --dport 443 -m set --match-set allowed dst -j ACCEPT
