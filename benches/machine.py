"""From a bare Debian to all of examples/devcontainer.toml, against the plain script that it replaces."""

import shutil
import statistics
from pathlib import Path

from bare import ROOT, on_bare_root
from harness import duration, fresh_env, row, sh, write

ROUNDS = 3
HERE = Path(__file__).parent
# With the network at hand, an agent may be started only for its version.
APPLY = "preflight apply --locked --skip provider,net,rehearse -p"
VERIFY = "su - dev -c 'set -e; claude --version; node -v; gh --version; delta -V; act --version; uv -V; sudo -l; cc --version'"
CONTENDERS = {
    "ours": f"{APPLY} ./machine.toml",
    "lasting": f"sed -i '/^disposable/d' devcontainer.toml; {APPLY} ./machine.toml",
    "script": "bash devcontainer.sh",
}

env = fresh_env("machine")
home = Path(env["HOME"])
shutil.copytree(HERE.parent / "examples/devcontainer", home / "devcontainer")
shutil.copy(HERE.parent / "examples/devcontainer.toml", home)
shutil.copy(HERE / "devcontainer.sh", home)
# A bundle stands in for the one repository, which is on no package mirror.
sh(
    """git init -qb main origin; touch origin/oh-my-zsh.sh; git -C origin add .
    git -C origin -c user.name=n -c user.email=e commit -qm first; git -C origin bundle create -q ../bundle HEAD main
    rm -rf origin""",
    env,
)
write(home / "machine.toml", 'imports = ["./devcontainer.toml"]\nrepos."~/.oh-my-zsh".url = "/srv/bundle"\n')
PREPARE = "cp bundle /srv; "

locking = on_bare_root(PREPARE + "preflight lock -p ./machine.toml", list(home.iterdir()))
row("Seconds to lock the development container on a bare machine", "", locking)
shutil.copy(ROOT / "root/preflight.lock", home)

samples: dict[str, list[float]] = {}
for _ in range(ROUNDS):
    for name, script in CONTENDERS.items():
        samples.setdefault(name, []).append(on_bare_root(f"{PREPARE}{script}; {VERIFY}", list(home.iterdir())))
ours, lasting, theirs = (statistics.median(samples[name]) for name in CONTENDERS)
row("A first apply of it ÷ the plain script", f"{duration(ours)} ÷ {duration(theirs)}", ours / theirs, at_most=0.5)
row("The same without `disposable`", f"{duration(lasting)} ÷ {duration(theirs)}", lasting / theirs, at_most=0.5)
