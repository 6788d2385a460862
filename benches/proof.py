"""A plain check of both agents and one instant MCP server: remembered, against `codex doctor`, and with a first proof,
against the agents' own time for the same job."""

import json
import statistics
import subprocess
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

from agent_host import agent_host, serve_names, serve_provider
from harness import Env, duration, peak_memory, race, row, sh, write
from job_model import serve_job

FIRST_RUNS = 9


def machine(name: str, files: int) -> Env:
    """Its workspace is a repository of this many files."""
    env = agent_host(name, provider)
    repo = Path(env["HOME"]) / "repo"
    for number in range(files):
        write(repo / f"{number // 100}/{number}.txt", f"{number}\n")
    write(repo / "job/a.text", "needle\n")
    sh("cd repo; git init -q; git config gc.auto 0; git add -A; git commit -qm first", env)
    env["PREFLIGHT_PROFILE"] = str(write(repo.parent / "profile.toml", 'run.workspace = "~/repo"'))
    sh("preflight >/dev/null || preflight >&2", env)
    return env


def is_remembered(env: Env) -> bool:
    findings = json.loads(sh("preflight --format json", env))["hosts"][0]["findings"]
    return [found["seen"]["remembered"] for found in findings if found["id"] == "rehearse.start"] == [True, True]


def remembered(env: Env, what: str, at_most: float | None) -> None:
    # `codex doctor` touches codex's state, which would call for a new proof. So it gets a copy.
    sh("cp -a .codex .codex-doctor; preflight >/dev/null", env)
    doctor = f"env CODEX_HOME={env['HOME']}/.codex-doctor codex doctor"
    times = race({"ours": "preflight", "doctor": doctor}, env, check=False)
    assert is_remembered(env)
    detail = f"{duration(times['ours'])} ÷ {duration(times['doctor'])}"
    row(f"A remembered check{what} ÷ `codex doctor`", detail, times["ours"] / times["doctor"], at_most=at_most)


def seconds(command: str, env: Env, until: str | None = None) -> float:
    """How long a command takes to exit, or else to print `until`."""
    started, took = time.perf_counter(), None
    with subprocess.Popen(
        ["timeout", "120", *command.split()], env=env, cwd=env["HOME"], stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL
    ) as process:
        for line in process.stdout or []:
            if until and until.encode() in line:
                took = time.perf_counter() - started
    assert process.returncode == 0, command
    return took or time.perf_counter() - started


def first(env: Env, what: str) -> None:
    repo = f"{env['HOME']}/repo"
    model = serve_job(repo)
    claude = f"env -C {repo} ANTHROPIC_BASE_URL={model} claude --dangerously-skip-permissions -p"
    codex = f"codex exec --json --yolo -C {repo} -c analytics.enabled=false -c model_providers.lab.base_url={model}/v1"
    times: dict[str, list[float]] = {name: [] for name in ["ours", "codex", "claude", "claude as a child"]}
    for _ in range(FIRST_RUNS):
        sh("rm -rf .local/state/preflight/proofs", env)
        times["ours"].append(seconds("preflight", env))
        # With a server, codex then idles for 2 s before it exits, which would flatter preflight.
        times["codex"].append(seconds(f"{codex} job", env, until="turn.completed"))
        times["claude"].append(seconds(f"{claude} job", env))
        times["claude as a child"].append(seconds(f"{claude} as-child", env))
    assert int(sh("git -C repo rev-list --count HEAD", env)) == 1 + 3 * FIRST_RUNS
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    ours = medians.pop("ours")
    detail = f"{duration(ours)} ÷ ({' + '.join(f'{name} {duration(took)}' for name, took in medians.items())})"
    row(f"A first proof{what} ÷ the agents' own job", detail, ours / sum(medians.values()), at_most=1.5)


serve_names()
provider = serve_provider()
small = machine("small", files=1)
remembered(small, "", at_most=1 / 3)
row("Peak memory of a remembered check, MiB", "parent and worker", peak_memory(["preflight"], small), at_most=20)
first(small, "")
large = machine("large", files=30_000)
remembered(large, " of 30,000 files", at_most=None)
first(large, " of 30,000 files")
