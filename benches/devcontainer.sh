#!/bin/bash
# What examples/devcontainer.toml declares, as such a machine is usually made: apt for all that Debian has, and npm for
# the agent. One micromamba command stands in for the vendors' downloads of what Debian 12 lacks. It checks nothing.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive

apt-get update -qq
apt-get install -qq -y --no-install-recommends build-essential ca-certificates curl dnsutils fzf gh git iproute2 ipset \
  iptables jq less libffi-dev libpq-dev nano procps python3 sudo unzip vim zsh
micromamba create -qy -r /opt/mamba -p /opt/vendors -c conda-forge act docker-cli docker-compose git-delta nodejs=22 uv
export PATH=$PATH:/opt/vendors/bin
NPM_CONFIG_GLOBALCONFIG=/etc/npmrc npm install --silent --global @anthropic-ai/claude-code @upstash/context7-mcp

groupadd --system docker
useradd --create-home --shell /bin/zsh --groups docker dev
install -d -o dev -g dev /workspace /commandhistory
install devcontainer/close-network.sh /usr/local/bin/close-network
echo 'dev ALL=(root) NOPASSWD: /usr/local/bin/close-network' >/etc/sudoers.d/close-network
chmod 440 /etc/sudoers.d/close-network

cd /home/dev
mkdir .claude
cp -r /root/devcontainer/skills .claude
git clone -q /srv/bundle .oh-my-zsh
git config --file .gitconfig user.name 'Dev Container'
git config --file .gitconfig user.email dev@example.com
echo '{"mcpServers": {"context7": {"command": "context7-mcp"}}}' >.claude.json
cat >.zshenv <<'END'
export DEVCONTAINER=true EDITOR=nano HISTFILE=/commandhistory/history PATH=$PATH:/opt/vendors/bin
END
cat >.zshrc <<'END'
export ZSH=~/.oh-my-zsh
plugins=(git fzf)
. $ZSH/oh-my-zsh.sh
END
chown -R dev: .
