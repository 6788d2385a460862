"""How long a rehearsal takes, and how that grows with servers, the workspace and the scorer's tests."""

import json
from pathlib import Path

from agent_host import SERVER
from harness import TOOLS, Env, duration, fresh_env, race, row, sh, write


def machine(name: str, servers: int, files: int) -> Env:
    """codex and claude-code, each with this many servers, and a repository of this many files."""
    env = fresh_env(name)
    home = Path(env["HOME"])
    env["PATH"] += f":{TOOLS}/agents/bin"
    env["PREFLIGHT_PROFILE"] = str(write(home / "p.toml", 'imports = ["codex", "claude"]\nrun.workspace = "~/repo"'))
    server, names = str(write(home / "lab", SERVER, 0o755)), [f"lab{number}" for number in range(servers)]
    tables = (f'[mcp_servers.{name}]\ncommand = "{server}"\nrequired = true\n' for name in names)
    write(home / ".codex/config.toml", "".join(tables))
    claude = {name: {"command": server, "alwaysLoad": True} for name in names}
    write(home / ".claude.json", json.dumps({"mcpServers": claude}))
    write(home / ".claude/settings.json", '{"env": {"IS_SANDBOX": "1"}}')
    write(home / ".gitconfig", "[user]\nname = A\nemail = a@example.com\n[gc]\nauto = 0\n")
    for number in range(files):
        write(home / f"repo/{number // 100}/{number}.txt", f"{number % 100}\n" * 200)
    sh("cd repo; git init -q; git add -A; git commit -qm start", env)
    return env


def scorer(lines: int) -> float:
    env = fresh_env(f"scorer{lines}")
    home = Path(env["HOME"])
    write(home / "test.py", "".join(f'assert "step {n} is not yet done" in log\n' for n in range(lines)))
    write(home / "task.md", "".join(f"Note {n} says what the task is about.\n" for n in range(lines)))
    profile = 'run.prompts = ["task.md"]\nscorer = { reference = "echo 1", verdict = {}, tests = ["test.py"] }'
    write(home / "p.toml", profile)
    return race({"": "preflight rehearse -p ./p.toml --only scorer"}, env, runs=3, rounds=1)[""]


def both_agents(env: Env) -> float:
    return race({"": "preflight rehearse"}, env, runs=3, rounds=1)[""]


small = both_agents(machine("small", servers=1, files=1))
row("rehearse, codex and claude-code", "seconds, with one server and the chain", small, at_most=10)
for what, servers, files in [("10 servers", 10, 1), ("30,000 files", 1, 30_000)]:
    took = both_agents(machine(what.split()[1], servers, files))
    row(f"rehearse, {what}", f"{duration(took)}, against the small case", took / small)

times = race({"copy": "preflight rehearse -- true", "check": "preflight --offline"}, fresh_env("bare"), check=False)
row("rehearse -- true", f"{duration(times['copy'])}, against `preflight --offline`", times["copy"] / times["check"])

few, many = scorer(5_000), scorer(50_000)
row("scorer, ten times the tests and prompts", f"{duration(few)} to {duration(many)}", many / few, at_most=12)
