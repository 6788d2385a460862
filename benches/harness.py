"""What the benchmarks share. `benches/run` starts them."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PREFLIGHT = Path(os.environ["PREFLIGHT"])
TOOLS = Path(os.environ["TOOLS"])
SCRATCH = Path(os.environ["SCRATCH"])
MIB = 1 << 20

Env = dict[str, str]


def fresh_env(name: str) -> Env:
    """An environment with an empty home on the real disk, and preflight on PATH."""
    home = SCRATCH / name
    home.mkdir(parents=True, exist_ok=True)
    return {"HOME": str(home), "PATH": f"{PREFLIGHT.parent}:{os.environ['PATH']}", "LANG": "C.UTF-8"}


def write(path: Path, text: str, mode: int = 0o644) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def sh(script: str, env: Env, timeout: float = 600) -> str:
    done = subprocess.run(
        ["bash", "-ec", script], env=env, cwd=env["HOME"], stdout=subprocess.PIPE, timeout=timeout, check=True
    )
    return done.stdout.decode()


@contextmanager
def running(command: list[str], env: Env) -> Iterator["subprocess.Popen[bytes]"]:
    """Keeps a server going for as long as the block lasts. Its output is a pipe."""
    with subprocess.Popen(
        command, env=env, cwd=env["HOME"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def race(
    commands: dict[str, str],
    env: Env,
    runs: int = 10,
    rounds: int = 3,
    prepare: str | None = None,
    check: bool = True,
    warm: bool = True,
) -> dict[str, float]:
    """Median seconds of each command, started with no shell. They take turns, so that drift hits them alike."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    with tempfile.NamedTemporaryFile() as results:
        hyperfine = [
            "hyperfine",
            "-N",
            "--style=none",
            f"--warmup={warm:d}",
            f"--runs={runs}",
            f"--export-json={results.name}",
        ]
        hyperfine += [f"--prepare={prepare}"] if prepare else []
        hyperfine += [] if check else ["--ignore-failure"]
        for _ in range(rounds):
            done = subprocess.run(
                [*hyperfine, *commands.values()],
                env=env,
                cwd=env["HOME"],
                capture_output=True,
                timeout=3600,
                check=False,
            )
            if done.returncode:
                raise RuntimeError(f"{list(commands.values())}: {done.stderr.decode()}")
            for name, result in zip(commands, json.loads(Path(results.name).read_text())["results"], strict=True):
                times[name] += result["times"]
    return {name: statistics.median(samples) for name, samples in times.items()}


def kibibytes(pid: str, file: str, *fields: str) -> list[int]:
    text = Path(f"/proc/{pid}/{file}").read_text()
    return [int(text.split(f"\n{field}:")[1].split()[0]) for field in fields]


def family(pid: str) -> list[str]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(member for path in lists for child in path.read_text().split() for member in family(child))]


def peak_memory_so_far(pid: int) -> float:
    """MiB, counted as by `peak_memory`, of a server that is still running and of all that it has forked."""
    members = family(str(pid))
    peaks = sum(kibibytes(member, "status", "VmHWM")[0] for member in members)
    shared = sum(kibibytes(str(pid), "smaps_rollup", "Shared_Clean", "Shared_Dirty"))
    return (peaks - (shared if len(members) > 1 else 0)) / 1024


def peak_memory(command: list[str], env: Env, runs: int = 5) -> float:
    """MiB: the sum of the peak resident sizes of a preflight process and of the preflight processes below it.

    The pages of the binary that they were seen to share count once.
    """

    def is_ours(pid: str, root: str) -> bool:
        # A child that has not reached exec yet still has its parent's command line, and shares its pages.
        line = Path(f"/proc/{pid}/cmdline").read_bytes()
        parent = Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].split()[1]
        forked = pid != root and line == Path(f"/proc/{parent}/cmdline").read_bytes()
        return not forked and Path(f"/proc/{pid}/exe").samefile(PREFLIGHT)

    worst = 0
    for _ in range(runs):
        peaks: dict[str, int] = {}
        deadline, shared = time.monotonic() + 600, 0
        with subprocess.Popen(command, env=env, cwd=env["HOME"], stdout=subprocess.DEVNULL) as process:
            root = str(process.pid)
            while process.poll() is None:
                if time.monotonic() > deadline:
                    process.kill()
                    raise TimeoutError(command)
                try:
                    for pid in family(root):
                        if is_ours(pid, root):
                            (peaks[pid],) = kibibytes(pid, "status", "VmHWM")
                    shared = max(shared, sum(kibibytes(root, "smaps_rollup", "Shared_Clean", "Shared_Dirty")))
                except (OSError, IndexError):
                    continue
        worst = max(worst, sum(peaks.values()) - (shared if len(peaks) > 1 else 0))
    return worst / 1024


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def row(measure: str, detail: str, value: float, at_most: float | None = None, at_least: float | None = None) -> None:
    """Prints one result as a row of a Markdown table, and whether it meets its goal."""
    met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    goal = f"≤ {at_most:.3g}" if at_most is not None else f"≥ {at_least:g}" if at_least is not None else ""
    print(f"| {measure} | {detail} | {value:.2f} | {goal}{'' if met else ', missed'} |", flush=True)
