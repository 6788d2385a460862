"""The limiter against pyrate-limiter, `quota run` against timeout(1), and what waiting and a dead holder cost."""

import statistics
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from harness import PREFLIGHT, TOOLS, duration, fresh_env, race, row, sh, write

SECONDS = 1.5
ROUNDS = 3
PROFILE = """
[quota.local]
tokens = 1_000_000_000_000
requests = 1_000_000_000
concurrency = 64

[quota.redis]
tokens = 1_000_000_000_000
requests = 1_000_000_000
concurrency = 64
store = "redis://127.0.0.1"

[quota.one]
concurrency = 1
"""
# It has no settlement, and stores a row for each unit of weight, so it gets its cheapest call: one of weight 1.
PYRATE = """
import sys, time
from pyrate_limiter import Duration, Limiter, Rate, RedisBucket, SQLiteBucket

store, name, seconds = sys.argv[1:]
rates = [Rate(10**9, Duration.MINUTE)]
if store == "redis":
    from redis import Redis
    bucket = RedisBucket.init(rates, Redis("127.0.0.1"), name)
else:
    bucket = SQLiteBucket.init_from_file(rates, db_path=name + ".sqlite", use_file_lock=True)
limiter = Limiter(bucket)
print("ready", flush=True)
sys.stdin.readline()
end, admissions = time.monotonic() + float(seconds), 0
while time.monotonic() < end:
    admissions += limiter.try_acquire("call")
print(admissions)
"""

env = fresh_env("quota")
home = Path(env["HOME"])
env["PREFLIGHT_PROFILE"] = str(write(home / "profile.toml", PROFILE))


def start(stack: ExitStack, *command: str) -> "subprocess.Popen[bytes]":
    pipe = subprocess.PIPE
    process = stack.enter_context(subprocess.Popen(command, env=env, cwd=home, stdin=pipe, stdout=pipe, stderr=pipe))
    stack.callback(process.kill)
    return process


def line_of(process: "subprocess.Popen[bytes]") -> bytes:
    assert process.stdout and process.stderr
    if line := process.stdout.readline():
        return line
    raise RuntimeError(process.stderr.read().decode())


def rate(processes: int, *command: str) -> float:
    """Admissions a second, over all processes, which start together once each is ready."""
    with ExitStack() as stack:
        workers = [start(stack, *command, str(SECONDS)) for _ in range(processes)]
        for worker in workers:
            line_of(worker)
        for worker in workers:
            assert worker.stdin
            worker.stdin.close()
        return sum(int(line_of(worker)) for worker in workers) / SECONDS


def throughput() -> None:
    ours, python = str(PREFLIGHT.parent / "quota_throughput"), str(TOOLS / "pyrate/bin/python")
    for store in ["local", "redis"]:
        for processes in [1, 16]:
            pairs = [
                (rate(processes, ours, store), rate(processes, python, "-c", PYRATE, store, f"b{processes}-{turn}"))
                for turn in range(ROUNDS)
            ]
            mine, theirs = (statistics.median(rates) for rates in zip(*pairs, strict=True))
            measure = f"admissions against pyrate-limiter, {store} store, {processes} at once"
            row(measure, f"{mine:,.0f}/s against {theirs:,.0f}/s", mine / theirs, at_least=1)


def start_up() -> None:
    commands = {"bare": "true", "timeout": "timeout 10 true", "quota": "preflight quota run local --tokens 1 -- true"}
    bare, timeout, quota = race(commands, env, runs=200).values()
    detail = f"adds {duration(quota - bare)}; `timeout 10 true` takes {duration(timeout)}"
    row("`quota run -- true` against timeout(1)", detail, (quota - bare) / timeout, at_most=3)


def waiting() -> None:
    def cpu_seconds(process: "subprocess.Popen[bytes]") -> float:
        """Of the command's two processes, with all their threads."""
        pids = [process.pid, *Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]
        threads = [stat for pid in pids for stat in Path(f"/proc/{pid}/task").glob("*/schedstat")]
        return sum(int(stat.read_text().split()[0]) for stat in threads) / 1e9

    for count in [1, 256]:
        with ExitStack() as stack:
            holder = start(stack, "preflight", "quota", "run", "one", "--", "sh", "-c", "echo; exec sleep 600")
            line_of(holder)
            waiters = []
            for _ in range(count):
                waiters.append(start(stack, "preflight", "quota", "run", "one", "--", "sh", "-c", "echo; exec cat"))
                assert waiters[-1].stderr and waiters[-1].stderr.readline()
            before = sum(map(cpu_seconds, waiters))
            time.sleep(5)
            share = (sum(map(cpu_seconds, waiters)) - before) / 5 / count * 100
            row("a waiter's share of one core, in percent", f"{count} waiting", share, at_most=0.1)
            killed = time.monotonic()
            holder.kill()
            line_of(waiters[0])
            row(
                "seconds from a holder's death to the next call",
                f"{count} waiting",
                time.monotonic() - killed,
                at_most=1,
            )


with ExitStack() as servers:
    start(servers, "redis-server", "--bind", "127.0.0.1", "--save", "")
    sh("until redis-cli ping 2>/dev/null; do sleep 0.1; done", env, timeout=30)
    throughput()
start_up()
waiting()
