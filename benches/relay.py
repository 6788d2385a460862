"""What the relay costs with its limiter on: time against nginx and LiteLLM, memory for many streams, and its start."""

import base64
import json
import multiprocessing
import random
import resource
import socket
import ssl
import statistics
import subprocess
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

from harness import PREFLIGHT, TOOLS, duration, fresh_env, peak_memory_so_far, race, row, running, sh, write
from job_model import event_stream, messages_events
from metered_model import STREAM_END, STREAM_HEAD, Message, chunk, listen, read_message, serve, take_real_names

MODEL = "claude-sonnet-4-5"
KEY = "sk-dummy-0123456789abcdef"
MOCK, NGINX, LITELLM = (f"http://127.0.0.1:{port}" for port in [9000, 9001, 9002])
REAL_NAME = "https://api.anthropic.com"
WARM_UP = 30
STREAMS = 500
RUN = [str(PREFLIGHT), "run", "--only", "run.exclusive"]
SERVE = [str(PREFLIGHT), "quota", "serve", "q", "--upstream", MOCK]
PROFILE = """
[quota.q]
tokens = 1_000_000_000_000
requests = 1_000_000_000
concurrency = 1000
"""
# It is one process, which keeps its connections to the provider, holds a request in memory and streams the reply.
NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path temp;
  proxy_temp_path temp;
  fastcgi_temp_path temp;
  scgi_temp_path temp;
  uwsgi_temp_path temp;
  client_body_buffer_size 1m;
  keepalive_requests 1000000;
  upstream provider {
    server 127.0.0.1:9000;
    keepalive 8;
    keepalive_requests 1000000;
  }
  server {
    listen 127.0.0.1:9001;
    location / {
      proxy_pass http://provider;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_buffering off;
    }
  }
}
"""
LITELLM_CONFIG = {
    "model_list": [{"model_name": MODEL, "litellm_params": {"model": f"anthropic/{MODEL}", "api_base": MOCK}}],
    "general_settings": {"master_key": KEY},
}
LITELLM_ENV = {
    "ANTHROPIC_API_BASE": MOCK,
    "ANTHROPIC_API_KEY": KEY,
    "LITELLM_LOG": "ERROR",
    # Without these it would try to fetch its tables.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}


def mock(plain: socket.socket, secure: socket.socket) -> None:
    """Sends 55 events in one write. A request that asks to be held gets the first, and the rest once STREAMS have."""
    start, block, delta, *ending = messages_events([], read=500, written=50)
    first, rest = event_stream([start]), event_stream([block, *[delta] * 50, *ending])
    whole = STREAM_HEAD + chunk(first + rest) + STREAM_END
    all_open = threading.Barrier(STREAMS)

    def answer(request: Message, peer: socket.socket) -> None:
        if b"x-hold" in request.headers:
            peer.sendall(STREAM_HEAD + chunk(first))
            all_open.wait()
            peer.sendall(chunk(rest) + STREAM_END)
        else:
            peer.sendall(whole)

    serve(plain, answer)
    serve(secure, answer, tls)
    threading.Event().wait()


def conversation(size: int, messages: int) -> bytes:
    """A streamed request of about `size` bytes. Its text has the quotes and line breaks that JSON must escape."""
    line = '    if let Some(item_{0}) = table.get("key-{0}") {{\n        total += item_{0}.weight * {0};\n    }}\n'
    lines = size // messages // len(json.dumps(line.format(1000)))
    numbers = random.Random(0)
    turns = [
        {
            "role": "assistant" if turn % 2 else "user",
            "content": "".join(line.format(numbers.randrange(1000, 10_000)) for _ in range(lines)),
        }
        for turn in range(messages)
    ]
    return json.dumps({"model": MODEL, "max_tokens": 32_000, "stream": True, "messages": turns}).encode()


def connect(url: str) -> socket.socket:
    address = urlsplit(url)
    connection = socket.create_connection((address.hostname, address.port or 443), timeout=120)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def secured(connection: socket.socket, authority: str) -> socket.socket:
    tls = ssl.create_default_context(cafile=authority)
    return tls.wrap_socket(connection, server_hostname=urlsplit(REAL_NAME).hostname)


def tunnel(proxy: str) -> socket.socket:
    address, target = urlsplit(proxy), f"{urlsplit(REAL_NAME).hostname}:443"
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if address.username is not None:
        login = unquote(f"{address.username}:{address.password or ''}")
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}")
    connection = connect(proxy)
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    with connection.makefile("rb") as stream:
        reply = read_message(stream)
    assert b" 200" in reply.first_line, reply
    return connection


class Client:
    """One kept connection to a base URL."""

    def __init__(self, url: str, connection: socket.socket | None = None) -> None:
        self.url = urlsplit(url)
        self.connection = connection or connect(url)
        self.stream = self.connection.makefile("rb")

    def request(self, body: bytes, *headers: str) -> bytes:
        lines = [f"POST {self.url.path.rstrip('/')}/v1/messages HTTP/1.1", f"Host: {self.url.netloc}"]
        lines += [f"X-Api-Key: {KEY}", "Anthropic-Version: 2023-06-01", "Content-Type: application/json"]
        return "\r\n".join([*lines, f"Content-Length: {len(body)}", *headers, "", ""]).encode() + body

    def receive(self) -> float:
        """Returns the time of the reply's last byte."""
        reply = read_message(self.stream)
        ended = time.perf_counter()
        assert b" 200" in reply.first_line and b"message_stop" in reply.body, (self.url.geturl(), reply)
        return ended

    def close(self) -> None:
        self.stream.close()
        self.connection.close()


def medians(clients: dict[str, Client], body: bytes, rounds: int) -> dict[str, float]:
    """Seconds for a call. A round calls each once, in a new order, so that none always pays for another's wake."""
    requests = {name: client.request(body) for name, client in clients.items()}
    times: dict[str, list[float]] = {name: [] for name in clients}
    for _ in range(WARM_UP + rounds):
        for name in random.sample(list(clients), len(clients)):
            started = time.perf_counter()
            clients[name].connection.sendall(requests[name])
            times[name].append(clients[name].receive() - started)
    return {name: statistics.median(samples[WARM_UP:]) for name, samples in times.items()}


def next_line(process: "subprocess.Popen[bytes]") -> str:
    assert process.stdout
    line = process.stdout.readline().decode().strip()
    assert line, f"{process.args!r} printed nothing"
    return line


def wait_for(url: str, server: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + 180
    while server.poll() is None and time.monotonic() < deadline:
        try:
            connect(url).close()
            return
        except ConnectionRefusedError:
            time.sleep(0.1)
    raise RuntimeError(f"{server.args!r} does not listen")


def start_peers(stack: ExitStack) -> None:
    config = write(home / "nginx.conf", NGINX_CONFIG)
    nginx = [str(TOOLS / "relay/nginx"), "-e", "stderr", "-p", str(home), "-c", str(config)]
    wait_for(NGINX, stack.enter_context(running(nginx, env)))
    write(home / "litellm.yaml", json.dumps(LITELLM_CONFIG))
    # It logs each request, and would stop once a pipe was full.
    litellm = f"exec {TOOLS}/relay/python/bin/litellm --config litellm.yaml --host 127.0.0.1 --port 9002 >/dev/null"
    wait_for(LITELLM, stack.enter_context(running(["sh", "-c", litellm], env | LITELLM_ENV)))


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.3f} ms"


def latency() -> None:
    with ExitStack() as stack:
        start_peers(stack)
        urls = {"direct": MOCK, "ours": next_line(stack.enter_context(running(SERVE, env))), "nginx": NGINX}
        routes = {"/v1/messages": LITELLM, "/anthropic/v1/messages": f"{LITELLM}/anthropic"}
        clients = {name: stack.enter_context(closing(Client(url))) for name, url in (urls | routes).items()}
        for size, rounds, goal in [("2 kB", 500, 3), ("400 kB", 200, 5)]:
            times = medians(clients, bodies[size], rounds)
            added = {name: took - times["direct"] for name, took in times.items()}
            assert added["nginx"] > 0, f"the machine is too noisy: {times}"
            ours, measure = added["ours"], f"Time that `quota serve` adds to a request of {size}"
            detail = f"{ms(ours)} ÷ {ms(added['nginx'])}; a direct call takes {ms(times['direct'])}"
            row(f"{measure} ÷ nginx's", detail, ours / added["nginx"], at_most=goal)
            fast, slow = sorted(routes, key=lambda route: added[route])
            detail = f"{ms(ours)} ÷ {ms(added[fast])} at `{fast}`; `{slow}` adds {ms(added[slow])}"
            row(f"{measure}, in percent of LiteLLM's", detail, ours / added[fast] * 100, at_most=5)


def latency_with_tls() -> None:
    """The command only tells how to reach the run's proxy, and then stays until the run is told to stop."""
    command = ["sh", "-c", "printenv HTTPS_PROXY NODE_EXTRA_CA_CERTS && exec sleep 1h"]
    rounds = 200
    with running([*RUN, "--quota", "q", "--receipt", "run.json", "--", *command], env | trust) as run:
        proxy, authority = next_line(run), next_line(run)
        clients = {
            "direct": Client(REAL_NAME, secured(connect(REAL_NAME), trust["SSL_CERT_FILE"])),
            "ours": Client(REAL_NAME, secured(tunnel(proxy), authority)),
        }
        results = {size: medians(clients, body, rounds) for size, body in bodies.items()}
        for client in clients.values():
            client.close()
    # A proxy that only passed the tunnel on would look fast.
    usage = json.loads((home / "run.json").read_text())["usage"]
    assert usage["requests"] == len(bodies) * (WARM_UP + rounds), usage
    for size, times in results.items():
        detail = f"{ms(times['ours'])} against {ms(times['direct'])}, with TLS throughout"
        row(f"ms that `run --quota` adds to a request of {size}", detail, (times["ours"] - times["direct"]) * 1000)


def memory() -> None:
    """The requests are sent one after another, with no wait for a reply, to a new relay for each size."""
    for size, body in bodies.items():
        with running(SERVE, env) as relay, ExitStack() as stack:
            url = next_line(relay)
            idle = peak_memory_so_far(relay.pid)
            clients = [stack.enter_context(closing(Client(url))) for _ in range(STREAMS)]
            request = clients[0].request(body, "X-Hold: 1")
            for client in clients:
                client.connection.sendall(request)
            for client in clients:
                client.receive()
            measure = f"Peak memory of `quota serve` with {STREAMS} streams open, MiB"
            row(measure, f"requests of {size}; {idle:.1f} MiB at its start", peak_memory_so_far(relay.pid), at_most=50)


def start_up() -> None:
    run = " ".join(RUN)
    plain, metered = race({"plain": f"{run} -- true", "metered": f"{run} --meter -- true"}, env, runs=100).values()
    detail = f"{duration(metered)} against {duration(plain)}"
    row("ms that `--meter` adds to `run -- true`", detail, (metered - plain) * 1000, at_most=20)


# A relay has two descriptors for each stream, which is more than the usual soft limit allows.
_, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
env = fresh_env("relay")
home = Path(env["HOME"])
env["PREFLIGHT_PROFILE"] = str(write(home / "profile.toml", PROFILE))
sh("git init -q; git config user.name A; git config user.email a@example.com; git commit -q --allow-empty -m 1", env)
bodies = {"2 kB": conversation(2000, messages=1), "400 kB": conversation(400_000, messages=101)}
tls, trust = take_real_names()
# The mock has a process of its own, so that it and the client do not wait for each other's interpreter.
multiprocessing.get_context("fork").Process(target=mock, args=[listen(9000), listen(443)], daemon=True).start()
latency()
latency_with_tls()
memory()
start_up()
