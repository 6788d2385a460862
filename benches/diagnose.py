"""`preflight diagnose` against `jq -c .type` on large traces, and on many small ones with one core and with all."""

import json
import os
import resource
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from harness import MIB, PREFLIGHT, duration, fresh_env, race, row, write

FIXTURES = Path(__file__).parent.parent / "tests/fixtures/traces"
ENV = fresh_env("diagnose")
HOME = Path(ENV["HOME"])
# Tool output is mostly source code, with its quotes and line ends to escape.
SOURCE = "".join(path.read_text() for path in sorted((Path(__file__).parent.parent / "src").rglob("*.rs")))
COMMANDS = [
    "sed -n 1,200p src/a.py",
    "python -m pytest -q",
    "rg -n 'def parse' src",
    "make -j4 && ./demo --verbose",
    "cat src/b.py",
    "git diff --stat && git diff",
    "git add -A && git commit -m fix",
]

Step = Callable[[int, str, str, bool], list[object]]


def stamp(n: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.123Z", time.gmtime(1_800_000_000 + n))


def claude(n: int, command: str, output: str, failed: bool) -> list[object]:
    envelope = {"session_id": "99ca0460-b598-4316-ac1e-58285a52adfc", "timestamp": stamp(n)}
    message = {"id": f"msg_{n}", "model": "m", "usage": {"input_tokens": 100, "output_tokens": 9}}
    text = {"type": "text", "text": f"Step {n}: I will look at the parser next."}
    call = {"type": "tool_use", "id": f"t{n}", "name": "Bash", "input": {"command": command}}
    result = {"type": "tool_result", "tool_use_id": f"t{n}", "content": output, "is_error": failed}
    return [
        {"type": "assistant", "message": {**message, "content": [text]}, **envelope},
        {"type": "assistant", "message": {**message, "content": [call]}, **envelope},
        {"type": "user", "message": {"content": [result]}, **envelope, "tool_use_result": {"stdout": output}},
    ]


def codex(n: int, command: str, output: str, failed: bool) -> list[object]:
    item = {"id": f"item_{n}", "type": "command_execution", "command": f'/bin/bash -lc "{command}"'}
    return [
        {"type": "item.started", "item": {**item, "status": "in_progress"}},
        {"type": "item.completed", "item": {**item, "aggregated_output": output, "exit_code": int(failed)}},
    ]


def rollout(n: int, command: str, output: str, failed: bool) -> list[object]:
    output = f"Wall time: 0.1 seconds\nProcess exited with code {int(failed)}\nOutput:\n{output}"
    call = {"type": "function_call", "name": "exec_command", "arguments": json.dumps({"cmd": command})}
    count = {"type": "token_count", "info": {"total_token_usage": {"input_tokens": 100 * n, "output_tokens": n}}}
    records: list[tuple[str, object]] = [
        ("response_item", {**call, "call_id": f"c{n}"}),
        ("response_item", {"type": "function_call_output", "call_id": f"c{n}", "output": output}),
        ("event_msg", count),
    ]
    return [{"timestamp": stamp(n), "type": kind, "payload": payload} for kind, payload in records]


def kitsoki(n: int, command: str, output: str, _failed: bool) -> list[object]:
    envelope = {"turn": 1, "seq": n, "ts": stamp(n), "state_path": "bf.testing", "call_id": f"c{n}"}
    records: list[tuple[str, object]] = [
        ("agent.stream", {"type": "item.started", "tool": "shell", "preview": command}),
        ("agent.stream", {"type": "assistant.message", "text": output[:700]}),
        ("world.update", {"set": {"step": n}}),
    ]
    return [{**envelope, "kind": kind, "payload": payload} for kind, payload in records]


def trace(step: Step, size: int, longest: int) -> Path:
    """A block of varied steps, repeated to `size`. One command in five fails."""
    block = bytearray(b'{"type":"turn.started"}\n' if step is codex else b"")
    n = 0
    while len(block) < 8 * MIB:
        n += 1
        start, length = n * 7919 % len(SOURCE), longest // (1 + n * n % 23)
        output = (SOURCE[start : start + length] if length < MIB else SOURCE * (length // len(SOURCE))) or "ok"
        command = COMMANDS[n % len(COMMANDS)]
        for record in step(n, command, output[:200] if "commit" in command else output, n % 5 == 0):
            block += json.dumps(record, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"
    path = HOME / "trace.jsonl"
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(block)
    return path


def cost(command: list[str]) -> tuple[float, float]:
    """Seconds of CPU and of wall time."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    subprocess.run(command, env=ENV, stdout=subprocess.DEVNULL, check=True, timeout=600)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, time.monotonic() - began


def peak(command: list[str]) -> float:
    """MiB. The kernel's own figure for a child would count this script's pages too."""
    worst = 0
    with subprocess.Popen(command, env=ENV, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            _, found, rest = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")
            worst = int(rest.split()[0]) if found else worst
            time.sleep(0.005)
    return worst / 1024


def large(name: str, step: Step, size: int, longest: int) -> None:
    path = trace(step, size, longest)
    command = [str(PREFLIGHT), "diagnose", str(path)]
    ours, theirs = min(cost(command)[0] for _ in range(2)), cost(["jq", "-c", ".type", str(path)])[0]
    label = f"{name}, {size // MIB} MiB"
    row(
        f"diagnose, times as fast as jq: {label}",
        f"CPU {duration(ours)}, jq {duration(theirs)}",
        theirs / ours,
        at_least=2,
    )
    row(f"diagnose, peak MiB: {label}", "", peak(command), at_most=50)
    path.unlink()


def many(count: int) -> None:
    samples = [text for path in sorted(FIXTURES.rglob("stream.jsonl")) if (text := path.read_text())]
    for n in range(count):
        write(HOME / f"runs/{n % 100}/{n}.jsonl", samples[n % len(samples)])
    command = f"{PREFLIGHT} diagnose runs"
    core = min(os.sched_getaffinity(0))
    times = race({"one": f"taskset -c {core} {command}", "all": command}, ENV, runs=3, rounds=2)
    detail = f"{duration(times['one'])} on one, {duration(times['all'])} on {len(os.sched_getaffinity(0))}"
    row(f"diagnose, speed-up from all cores: {count:,} traces", detail, times["one"] / times["all"], at_least=1.5)
    one = race({"ours": f"{command}/0/0.jsonl", "jq": "jq -c .type runs/0/0.jsonl"}, ENV)
    row("diagnose, time against jq: one small trace", duration(one["ours"]), one["ours"] / one["jq"])
    shutil.rmtree(HOME / "runs")


large("claude stream", claude, 1024 * MIB, 12_000)
large("codex stream, short lines", codex, 128 * MIB, 300)
large("codex stream, lines of MBs", codex, 128 * MIB, 6 * MIB)
large("codex rollout", rollout, 128 * MIB, 12_000)
large("Kitsoki", kitsoki, 128 * MIB, 2_000)
many(10_000)
