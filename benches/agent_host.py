"""A healthy machine with codex, claude-code and MCP servers, for the benchmarks of whole checks."""

import http.server
import json
import socket
import threading
from pathlib import Path

from harness import TOOLS, Env, fresh_env, sh, write

SERVER = r"""#!/bin/sh
while read -r line; do
  id=${line#*'"id":'}; id=${id%%[,\}]*}
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},'
      result=$result'"serverInfo":{"name":"lab","version":"1"}}' ;;
    *'"tools/call"'*) result='{"content":[]}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"work","inputSchema":{"type":"object"}}]}' ;;
    *'"id":'*) echo '{"jsonrpc":"2.0","id":'"$id"',"error":{"code":-32601,"message":"no"}}'; continue ;;
    *) continue ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
done
"""


class Provider(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer(200 if self.path.startswith("/v1/") else 404, b'{"data": [], "models": []}')

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.answer(400, b'{"error": {"message": "model is required"}}')

    def answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass


def serve_provider() -> str:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def serve_names() -> None:
    """A resolver on loopback that knows no name and says so at once. Without one, `codex doctor` idles for 5 s."""
    listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    listener.bind(("127.0.0.1", 53))

    def answer() -> None:
        while True:
            question, asker = listener.recvfrom(512)
            listener.sendto(question[:2] + b"\x81\x83" + question[4:], asker)

    threading.Thread(target=answer, daemon=True).start()


def agent_host(name: str, provider: str, servers: int = 1, padding: int = 0) -> Env:
    """Its home is a repository with one commit. `padding` adds that many lines of other settings to config.toml."""
    env = fresh_env(name) | {"LAB_KEY": "dummy-key", "ANTHROPIC_API_KEY": "dummy-key", "ANTHROPIC_BASE_URL": provider}
    env |= {"IS_SANDBOX": "1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    home = Path(env["HOME"])
    for agent in ["codex", "claude"]:
        link = Path("/usr/local/bin") / agent
        link.unlink(missing_ok=True)
        link.symlink_to(TOOLS / "agents/bin" / agent)
    server = write(home / "server", SERVER, 0o755)
    config = 'model = "glm-5.2"\nmodel_provider = "lab"\n'
    config += f'[model_providers.lab]\nname = "lab"\nbase_url = "{provider}/v1"\nenv_key = "LAB_KEY"\n'
    worker = 'env.IS_SANDBOX = "1"\nrequired = true\n'
    config += "".join(f'[mcp_servers.s{n}]\ncommand = "{server}"\nargs = ["{n}"]\n{worker}' for n in range(servers))
    config += "".join(f'[projects."/src/{n}"] # note\ntrust_level = "trusted"\n' for n in range(padding // 2))
    write(home / ".codex/config.toml", config)
    write(home / ".claude/settings.json", json.dumps({"model": "glm-5.2"}))
    write(home / ".gitconfig", "[user]\nname = Bench\nemail = bench@example.com\n")
    write(home / ".gitignore", ".*\n")
    sh("git init -q; git add server; git commit -qm first", env)
    return env
