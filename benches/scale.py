"""Each command on a large input, against the same command on a small one."""

import subprocess
from pathlib import Path

from agent_host import agent_host, serve_provider
from harness import Env, duration, race, row, sh, write

provider = serve_provider()
small = agent_host("small", provider)
CHECK = "preflight --offline --skip rehearse"


def seconds(command: str, env: Env, prepare: str | None = None) -> float:
    return race({"it": command}, env, runs=3, rounds=1, prepare=prepare)["it"]


def compare(what: str, command: str, large: Env, prepare: str | None = None) -> None:
    few, many = (seconds(command, env, prepare) for env in [small, large])
    row(f"`{command}`, {what} ÷ small", f"{duration(many)} ÷ {duration(few)}", many / few)


def check_and_apply(what: str, large: Env) -> None:
    compare(what, CHECK, large)
    compare(what, "preflight apply --offline --skip rehearse -p bakeoff", large, prepare="preflight rollback 0")


check_and_apply("a 5,000-line config.toml", agent_host("config", provider, padding=5000))
servers = agent_host("servers", provider, servers=50)
check_and_apply("50 MCP servers", servers)
text = seconds(f"{CHECK} -v", servers)
for name in ["json", "junit", "github"]:
    other = seconds(f"{CHECK} --format {name}", servers)
    row(f"`--format {name}` ÷ text, 50 MCP servers", f"{duration(other)} ÷ {duration(text)}", other / text)

repository = agent_host("repository", provider)
for number in range(100_000):
    write(Path(repository["HOME"]) / f"src/{number % 1000}/{number}", "")
sh("sleep 1; git add src; git commit -qm many; git status >/dev/null", repository)
ours, git = seconds(CHECK, repository), seconds("git status", repository)
row(f"`{CHECK}` ÷ `git status`, 100,000 files", f"{duration(ours)} ÷ {duration(git)}", ours / git)

history = agent_host("history", provider)
for env, generations in [(small, 2), (history, 500)]:
    write(Path(env["HOME"]) / ".t", "{{ n }}")
    write(Path(env["HOME"]) / ".p.toml", "files.'~/.n'.template = '.t'")
    sh(f"for n in $(seq {generations}); do preflight apply -p ./.p.toml --only file --var n=$n; done", env)
for command in [CHECK, "preflight generations"]:
    compare("500 generations", command, history)
compare("500 generations", "preflight rollback 0", history, prepare="preflight rollback 2")

alone = seconds(CHECK, small)
sleepers = [subprocess.Popen(["sleep", "600"]) for _ in range(2000)]
crowded = seconds(CHECK, small)
for sleeper in sleepers:
    sleeper.kill()
    sleeper.wait()
row(f"`{CHECK}`, 2,000 processes ÷ a few", f"{duration(crowded)} ÷ {duration(alone)}", crowded / alone)

floor = seconds("true", small)
for command in ["--version", "explain", "explain mcp.env", "schema", "completions bash", "man", "init -"]:
    took = seconds(f"preflight {command}", small)
    row(f"`preflight {command}` ÷ `true`", f"{duration(took)} ÷ {duration(floor)}", took / floor)
