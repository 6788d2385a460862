"""Whether the four real agents outlast a ten-minute hold under `run --quota`, and keep their places meanwhile.

They call the providers' real names, which lead to loopback here, since claude-code gives up sooner there than at a
base URL. The runs keep their checks, but for `--skip rehearse`. HOLD=SECONDS shortens the hold, for a trial.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import DEVNULL

from agent_host import serve_names
from harness import PREFLIGHT, SCRATCH, TOOLS, fresh_env, row, sh, write
from metered_model import Provider, listen, serve, take_real_names

HOLD = int(os.environ["HOLD"] or 600)
# The last agent must have asked within this many seconds of the start of the hold.
LATEST = 30
APART = 6
PROFILE = '[quota.q]\nconcurrency = 1\nmax_wait = "15m"\n'
# They start in this order, each with its own key. The slow starters are last, so that none is overtaken on its way.
# claude-code has to ask again during the hold and codex does not, so a place that is lost changes the order.
AGENTS = {
    "claude": ("ANTHROPIC_API_KEY", "--dangerously-skip-permissions -p"),
    "codex": ("CODEX_API_KEY", "exec --yolo -c analytics.enabled=false"),
    "opencode": ("ANTHROPIC_API_KEY", "run --model anthropic/claude-sonnet-4-5"),
    # With a model named, it asks no router first.
    "gemini": ("GEMINI_API_KEY", "--yolo --model gemini-2.5-pro -p"),
}
KEY = "dummy-key-of-"


def ask(agent: str) -> "subprocess.CompletedProcess[str]":
    variable, flags = AGENTS[agent]
    tree = SCRATCH / agent
    run = [str(PREFLIGHT), "run", "--skip", "rehearse", "--timeout", f"{HOLD + 300}s"]
    command = [*run, "--quota", "q", "--receipt", f"{tree}.json", "--", agent, *flags.split(), "Say that you are here."]
    keyed = env | {variable: KEY + agent}
    return subprocess.run(command, env=keyed, cwd=tree, stdin=DEVNULL, capture_output=True, text=True, check=False)


def report(agent: str, done: "subprocess.CompletedProcess[str]") -> None:
    answered = "Done." in done.stdout
    finished = answered and done.returncode == 0
    if not finished:
        print(f"{agent} printed:", done.stdout, done.stderr, file=sys.stderr)
    detail = f"it exited {done.returncode}, {'with' if answered else 'without'} the model's answer"
    row(f"Runs of {agent} that outlast a hold of {HOLD} s", detail, finished, at_least=1)
    usage = json.loads((SCRATCH / f"{agent}.json").read_text()).get("usage") or {}
    waited = usage.get("waited_seconds", 0)
    row(f"Seconds that {agent} waited", "by its receipt", waited, at_least=max(HOLD - LATEST, 0))


serve_names()
tls, trust = take_real_names()
provider = Provider(commands=[])
serve(listen(443), provider.answer, tls)

env = fresh_env("queued") | trust | {"IS_SANDBOX": "1", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
home = Path(env["HOME"])
env["PREFLIGHT_PROFILE"] = str(write(home / "profile.toml", PROFILE))
write(home / ".gemini/settings.json", json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}}))
write(home / ".gitconfig", "[user]\nname = Bench\nemail = bench@example.com\n")
sh("git init -q repo; git -C repo commit -q --allow-empty -m first", env)
for agent in AGENTS:
    sh(f"ln -sf {TOOLS}/agents/bin/{agent} /usr/local/bin; git -C repo worktree add -q {SCRATCH / agent}", env)

sh(f"{PREFLIGHT} quota hold q --retry-after {HOLD}", env)
with ThreadPoolExecutor(len(AGENTS)) as pool:
    runs = {}
    for agent in AGENTS:
        runs[agent] = pool.submit(ask, agent)
        time.sleep(APART)
for agent, outcome in runs.items():
    report(agent, outcome.result())

order = list(dict.fromkeys(request.key.removeprefix(KEY) for request in provider.served))
misplaced = sum(order[place : place + 1] != [agent] for place, agent in enumerate(AGENTS))
detail = f"started as {', '.join(AGENTS)}; served as {', '.join(order)}"
row("Agents that were served out of their turn", detail, misplaced, at_most=0)
