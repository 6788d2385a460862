"""`preflight report` against `jq -c .type` on the same receipts, traces and request logs."""

import re
import shutil
import subprocess
import uuid
from datetime import datetime, timedelta
from pathlib import Path

from harness import MIB, PREFLIGHT, duration, fresh_env, race, row, sh, write

SAMPLES = sorted((Path(__file__).parent.parent / "tests/fixtures/bakeoff").glob("*/*.json"))
ENV = fresh_env("report")
HOME = Path(ENV["HOME"])
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
SESSION = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
COMMIT = re.compile(r'(?<="commit": ")\w+')


def lengthened(text: str, times: int) -> str:
    """Repeats all but the first and the last record, in other words each time, or the run would be in a loop."""
    lines = text.splitlines(keepends=True)
    middle = "".join(lines[1:-1])
    again = [re.sub(r"\b(ls|Done|fixed)\b", rf"\1 {number}", middle) for number in range(1, times)]
    return "".join(lines[:-1] + again + lines[-1:])


def copy(sample: Path, number: int, folder: str, times: int, own_commit: bool) -> None:
    """Makes a real run into another, with its own name, times and session."""
    later = timedelta(seconds=3 * number)
    for file in sample.parent.glob(f"{sample.stem}.*"):
        text = re.sub(rf'(/|-|"task": "){sample.stem}\b', rf"\1task-{number}", file.read_text())
        text = TIME.sub(lambda time: (datetime.fromisoformat(time[0]) + later).isoformat(), text)
        text = SESSION.sub(lambda old: str(uuid.uuid5(uuid.UUID(old[0]), str(number))), text)
        text = COMMIT.sub(f"{number // 3:040x}", text) if own_commit else text
        name = file.name.replace(sample.stem, f"task-{number}")
        write(HOME / folder / sample.parent.name / name, lengthened(text, times) if file.suffix == ".jsonl" else text)


def make(folder: str, count: int, times: int = 1, own_commit: bool = False) -> str:
    """One run in ten is spoiled. Returns jq's command, which gets only the files that are JSON."""
    fair = [sample for sample in SAMPLES if sample.stem == "logging"]
    spoiled = [sample for sample in SAMPLES if sample not in fair]
    for number in range(count):
        copy((fair if number % 10 else spoiled)[number % 3], number, folder, times, own_commit)
    listed = sh(f"find {folder} -name '*.json*' | tee {folder}.list | wc -l", ENV)
    repeats = sh(f"preflight report {folder} --repeat | wc -l", ENV)
    assert (int(listed), int(repeats)) == (3 * count, -(-count // 10)), (listed, repeats)
    return f"xargs -a {folder}.list jq -c .type"


def peak(command: str) -> float:
    """MiB, as the kernel counts them."""
    timed = ["/usr/bin/time", "-f", "%M", *command.split()]
    done = subprocess.run(timed, env=ENV, cwd=HOME, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return int(done.stderr.split()[-1]) * 1024 / MIB


def against_jq(label: str, folder: str, jq: str, formats: list[str]) -> None:
    ours = {name: f"{PREFLIGHT} report {folder} --format {name}" for name in formats}
    times = race({**ours, "jq": jq}, ENV, runs=2, rounds=2)
    for name, command in ours.items():
        detail = f"{duration(times[name])}, jq {duration(times['jq'])}"
        row(f"report as {name}, time against jq: {label}", detail, times[name] / times["jq"], at_most=0.5)
        row(f"report as {name}, peak MiB: {label}", "", peak(command), at_most=200)


against_jq("60 runs", "few", make("few", 60), ["text", "html"])
against_jq("10,000 short runs", "many", make("many", 10_000), ["text", "json", "csv", "markdown", "html"])
make("fewer", 1000)
for name in ["text", "html"]:
    sizes = race({folder: f"{PREFLIGHT} report {folder} --format {name}" for folder in ["fewer", "many"]}, ENV, runs=3)
    detail = f"{duration(sizes['many'])}, {duration(sizes['fewer'])}"
    row(f"report as {name}: 10,000 runs against 1,000", detail, sizes["many"] / sizes["fewer"], at_most=12)
shutil.rmtree(HOME / "many")
against_jq("10,000 runs, each a group", "apart", make("apart", 10_000, own_commit=True), ["text", "html"])
shutil.rmtree(HOME / "apart")
against_jq("10,000 runs, 10 times as long", "long", make("long", 10_000, times=10), ["text", "html"])
