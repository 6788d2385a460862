"""Eight runs of real agents under `run --quota`, four at a time, against a provider whose budget they far exceed.

It is done with the local store, and from two machines through Redis. STORE=local or STORE=redis picks one of those.
The runs keep their checks, whose empty turn the provider refuses with 400, but for `--skip rehearse`: a rehearsal
calls no provider, and its time is not the limiter's.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import DEVNULL

from agent_host import agent_host, serve_names
from harness import PREFLIGHT, SCRATCH, Env, duration, fresh_env, row, running, sh, write
from metered_model import OUTPUT_TOKENS, Provider, listen, serve

RUNS = 8
AT_ONCE = 4
BUDGET = 300_000
WINDOW = 30
PROFILE = f'[quota.q]\ntokens = {BUDGET}\nwindow = "{WINDOW}s"\nconcurrency = {AT_ONCE}\n'
# With the request for the last answer, a run makes 13.
JOB = [*["ls"] * 11, "touch work && git add work && git commit -qm work"]
AGENTS = [
    "codex exec --json --yolo -c analytics.enabled=false",
    "claude --model claude-sonnet-4-5 --output-format stream-json --verbose --dangerously-skip-permissions -p",
]


def machine(name: str, provider: str, profile: str) -> Env:
    env = agent_host(name, provider, servers=0)
    return env | {"PREFLIGHT_PROFILE": str(write(Path(env["HOME"]) / ".profile.toml", profile))}


def finishes(agent: str, tree: Path, env: Env) -> bool:
    """Whether the run exits 0 with its work committed. Its machine is named after its home."""
    host = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', Path(env["HOME"]).name]
    run = [str(PREFLIGHT), "run", "--skip", "rehearse", "--timeout", "15m", "--quota", "q", "--receipt", f"{tree}.json"]
    command = [*host, *run, "--", *agent.split(), "Do the job."]
    done = subprocess.run(command, env=env, cwd=tree, stdin=DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode == 0 and sh(f"git -C {tree} log -1 --format=%s", env) == "work\n":
        return True
    print(f"{tree.name} was lost, with status {done.returncode}:", done.stdout[-1000:], done.stderr, file=sys.stderr)
    return False


def pace(store: str, what: str, machines: int, profile: str) -> None:
    provider, listener = Provider(JOB, BUDGET, WINDOW), listen()
    serve(listener, provider.answer)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    homes = [machine(f"{store}-{number}", url, profile) for number in range(machines)]
    # The agents take turns, and the machines take a pair of runs each, so that every machine runs both agents.
    agents = [AGENTS[number % 2] for number in range(RUNS)]
    envs = [homes[number // 2 % machines] for number in range(RUNS)]
    trees = [SCRATCH / f"{store}-run-{number}" for number in range(RUNS)]
    for tree, env in zip(trees, envs, strict=True):
        sh(f"git worktree add -q {tree}", env)

    started = time.monotonic()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        finished = sum(pool.map(finishes, agents, trees, envs))
    took = time.monotonic() - started

    requests, read = len(provider.served), sum(request.input for request in provider.served)
    counted = {"requests": requests, "input": read, "output": requests * OUTPUT_TOKENS}
    tokens = counted["input"] + counted["output"]
    row(f"429s met, {what}", f"{requests} requests were served", provider.refused, at_most=0)
    row(f"Runs lost, {what}", f"of {RUNS}", RUNS - finished, at_most=0)
    allowed = (tokens - BUDGET) * WINDOW / BUDGET
    assert allowed > 0, f"the runs took only {tokens} tokens, which need no pacing"
    detail = f"{duration(took)} ÷ {duration(allowed)} for {tokens:,} tokens"
    row(f"Time ÷ what the budget allows, {what}", detail, took / allowed, at_most=1.15)
    usages = [json.loads(Path(f"{tree}.json").read_text()).get("usage") or {} for tree in trees]
    recorded = {field: sum(usage.get(field, 0) for usage in usages) for field in counted}
    detail = "; ".join(f"{field} {recorded[field]:,} against {counted[field]:,}" for field in counted)
    difference = sum(abs(recorded[field] - counted[field]) for field in counted)
    row(f"The receipts' difference from the provider's count, {what}", detail, difference, at_most=0)


chosen = os.environ["STORE"]
if chosen not in ["", "local", "redis"]:
    sys.exit("STORE must be local or redis")
serve_names()
if chosen != "redis":
    pace("local", "local store", 1, PROFILE)
if chosen != "local":
    redis = fresh_env("redis")
    with running(["redis-server", "--bind", "127.0.0.1", "--save", ""], redis):
        sh("until redis-cli ping 2>/dev/null; do sleep 0.1; done", redis, timeout=30)
        pace("redis", "two machines and Redis", 2, PROFILE + 'store = "redis://127.0.0.1"\n')
