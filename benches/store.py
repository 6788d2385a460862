"""From a bare Debian to the tools of `vm`, with a lock and empty caches, against micromamba with npm and with bun, and
against the floor. Then, with no network, what a warm store costs.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from agent_host import agent_host, serve_names, serve_provider
from bare import BUNDLE, PEERS, ROOT, on_bare_root, timed
from harness import SCRATCH, TOOLS, Env, duration, fresh_env, peak_memory, race, row, sh, write

ROUNDS = 5
LOCKS = SCRATCH / "locks"
FILES = ("vm.toml", "preflight.lock", "conda.txt", "package.json", "package-lock.json", ".npmrc")
# With the network at hand, an agent may be started only for its version.
APPLY = "preflight apply -p ./vm.toml --locked"
CONDA = "micromamba create -qy -r /mamba -p /env -f conda.txt; export PATH=/env/bin:$PATH"
VERSIONS = "node_modules/.bin/codex --version; node_modules/.bin/claude --version"
CONTENDERS = {
    "tools": f"{APPLY} --only tool",
    "ready": f"{APPLY} --disposable --skip provider,net,rehearse",
    "npm": f"{CONDA}; npm ci --silent --no-audit --no-fund; {VERSIONS}",
    "bun": f"{CONDA}; rm package-lock.json; bun install --silent; {VERSIONS}",
}


def home_with_store(name: str) -> Env:
    """Root's store lies beside the `etc` that the variable names."""
    env = fresh_env(name) | {"NPM_CONFIG_USERCONFIG": str(TOOLS / "bare/etc/npmrc"), "NODE_EXTRA_CA_CERTS": BUNDLE}
    return env | {"PREFLIGHT_SYSCONFDIR": f"{env['HOME']}/etc"}


def make_locks() -> list[str]:
    """Locks the same versions for each contender, and returns the addresses of all the archives."""
    env = home_with_store(LOCKS.name)
    write(LOCKS / "vm.toml", 'imports = ["vm"]')
    started = time.monotonic()
    sh("preflight lock -p ./vm.toml >/dev/null", env)
    row("Seconds to lock `vm`, with an empty store", "", time.monotonic() - started)
    (closure,) = json.loads((LOCKS / "preflight.lock").read_text())["profiles"]["vm"]["tools"].values()
    specs = " ".join(f"{name}=={pin['version']}" for name, pin in closure["conda"]["packages"].items())
    sh(f"micromamba create -qy -r ../mamba -p ../mamba/env -c conda-forge {specs}", env)
    sh("micromamba env export -r ../mamba -p ../mamba/env --explicit --md5 >conda.txt", env)
    agents = {name: tree["version"] for name, tree in closure["npm"].items()}
    write(LOCKS / "package.json", json.dumps({"dependencies": agents, "trustedDependencies": list(agents)}))
    sh(f"npm install --silent --package-lock-only; cp {TOOLS}/bare/etc/npmrc .npmrc", env)
    urls = [line.split("#")[0] for line in (LOCKS / "conda.txt").read_text().splitlines() if line.startswith("http")]
    for place, package in json.loads((LOCKS / "package-lock.json").read_text())["packages"].items():
        if (
            place
            and "linux" in package.get("os", "linux")
            and "x64" in package.get("cpu", "x64")
            and "musl" not in place
        ):
            urls.insert(0, package["resolved"])
    return urls


def floor(urls: list[str], unpack: bool) -> float:
    """Seconds that curl takes to fetch the archives, all at once, and the fastest tools that we know to unpack them."""
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir()
    streamed = [url for url in urls if url.endswith(".tgz") and unpack]
    others = [url for url in urls if url not in streamed]
    script = f"cd {ROOT}\n" + "".join(
        f"curl -sfL {url} | igzip -dc | tar -x --one-top-level={number} &\n" for number, url in enumerate(streamed)
    )
    script += f"curl -sfLZ --remote-name-all {' '.join(others)}\n"
    if unpack:
        one = 'unzip -p $0 "pkg-*" | zstd -dc | tar -x --one-top-level=$0.d'
        script += f"ls -S *.conda | xargs -n1 -P$(nproc) sh -c '{one}'\n"
    return timed(["bash", "-ec", script + "wait"], {"PATH": f"{PEERS}:/usr/bin:/bin"})


def cold() -> None:
    urls = make_locks()
    samples: dict[str, list[float]] = {}
    for _ in range(ROUNDS):
        for name, script in CONTENDERS.items():
            samples.setdefault(name, []).append(on_bare_root(script, [LOCKS / name for name in FILES]))
        samples.setdefault("floor", []).append(floor(urls, unpack=True))
        samples.setdefault("fetch", []).append(floor(urls, unpack=False))
    times = {name: statistics.median(seconds) for name, seconds in samples.items()}
    for measure, ours, theirs, goal in [
        ("The tools of `vm` ÷ micromamba and `npm ci`", "tools", "npm", 0.5),
        ("The tools of `vm` ÷ micromamba and bun", "tools", "bun", 1),
        ("The tools of `vm` ÷ fetching and unpacking", "tools", "floor", None),
        ("The tools of `vm` ÷ fetching alone", "tools", "fetch", None),
        ("All of `apply -p vm` ÷ micromamba and `npm ci`", "ready", "npm", 0.5),
    ]:
        row(measure, f"{duration(times[ours])} ÷ {duration(times[theirs])}", times[ours] / times[theirs], at_most=goal)


def memory() -> None:
    """It leaves a store with two environments, for `warm`."""
    for name, profile in [("unlocked", "vm"), ("warm", f"{LOCKS}/vm.toml")]:
        peak = peak_memory(["preflight", "apply", "--only", "tool", "-p", profile], home_with_store(name), runs=1)
        row(f"MiB to build `vm`, {'with no' if name == 'unlocked' else 'from a'} lock", "", peak, at_most=200)
    env = home_with_store("warm")
    write(SCRATCH / "warm/other.toml", 'imports = ["vm"]\ntools.conda.zstd = "*"')
    sh("preflight apply --only tool -p ./other.toml >/dev/null", env)


def warm() -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    write(Path("/etc/resolv.conf"), "nameserver 127.0.0.1\n")
    serve_names()
    env = agent_host("warm", serve_provider()) | home_with_store("warm")
    env["PATH"] = f"{SCRATCH}/warm/opt/preflight/current/root/bin:{env['PATH']}"
    apply = "preflight apply --only tool -p"
    vm, other = f"{apply} {LOCKS}/vm.toml", f"{apply} ./other.toml"
    (switch,) = race({"switch": vm}, env, prepare=other).values()
    (rollback,) = race({"rollback": "preflight rollback"}, env, prepare=f"sh -c '{vm}; {other}'").values()
    sh(f"{vm} >/dev/null; preflight --only tool >/dev/null", env)
    commands = {"check": "preflight --only tool", "verify": "preflight --only tool --verify", "doctor": "codex doctor"}
    times = race(commands, env, check=False) | {"switch": switch, "rollback": rollback}
    for measure, ours, theirs, goal in [
        ("`--only tool` ÷ `codex doctor`", "check", "doctor", 1 / 3),
        ("A switch ÷ `--only tool`", "switch", "check", 5),
        ("A rollback ÷ `--only tool`", "rollback", "check", 5),
        ("`--verify` ÷ `--only tool`", "verify", "check", None),
    ]:
        row(measure, f"{duration(times[ours])} ÷ {duration(times[theirs])}", times[ours] / times[theirs], at_most=goal)


if sys.argv[1:] == ["warm"]:
    warm()
else:
    cold()
    memory()
    subprocess.run(["unshare", "--net", sys.executable, "-B", __file__, "warm"], check=True)
