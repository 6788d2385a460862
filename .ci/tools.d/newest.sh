# shellcheck shell=bash
# Releases that are newer than Debian's and behave otherwise: git's configured hooks, and npm's blocked install scripts.
# git-lfs comes from here too, since Debian's package edits /etc/gitconfig.
conda_install() { micromamba create --quiet --yes --root-prefix "$TOOLS/mamba" --prefix "$TOOLS/$1" --channel conda-forge "${@:2}"; }
[[ -x $TOOLS/git/bin/git-lfs ]] || conda_install git 'git>=2.55' git-lfs
[[ -x $TOOLS/node/bin/node ]] || conda_install node nodejs=24
[[ -x $TOOLS/npm-12/bin/npm ]] || PATH=$TOOLS/node/bin:$PATH npm_install npm-12 npm@12
# The node of Debian 12 and Ubuntu 24.04, on which gemini-cli cannot start.
[[ -x $TOOLS/node-18/bin/node ]] || conda_install node-18 nodejs=18
