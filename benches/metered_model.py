"""A stand-in provider that counts tokens, for the benchmarks of the relay, and the little HTTP that they need.

It reads HTTP itself, since Python's own server and client take longer over a request than the relays under test.
"""

import json
import math
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

from harness import Env, fresh_env, sh
from job_model import Json, event_stream, messages_events, responses_events

# codex asks chatgpt.com for its list of models even with a key, and waits ten seconds if that name leads nowhere.
REAL_NAMES = ["api.anthropic.com", "api.openai.com", "chatgpt.com", "generativelanguage.googleapis.com"]
OUTPUT_TOKENS = 50
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
STREAM_END = b"0\r\n\r\n"


@dataclass
class Message:
    """A request or a reply. The headers' names are in lower case."""

    first_line: bytes
    headers: dict[bytes, bytes]
    body: bytes


def read_message(stream: BufferedReader) -> Message:
    first_line, headers = stream.readline(), {}
    if not first_line:
        raise ConnectionError("the other end closed the connection")
    while line := stream.readline().rstrip():
        name, _, value = line.partition(b":")
        headers[name.lower()] = value.strip()
    if b"transfer-encoding" not in headers:
        return Message(first_line, headers, stream.read(int(headers.get(b"content-length", 0))))
    chunks = []
    while size := int(stream.readline() or b"0", 16):
        chunks.append(stream.read(size))
        stream.readline()
    stream.readline()
    return Message(first_line, headers, b"".join(chunks))


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


Answer = Callable[[Message, socket.socket], None]


def listen(port: int = 0) -> socket.socket:
    return socket.create_server(("127.0.0.1", port), backlog=1024)


def serve(listener: socket.socket, answer: Answer, tls: ssl.SSLContext | None = None) -> None:
    """Answers in the background, with a thread for each connection."""

    def converse(connection: socket.socket) -> None:
        with suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer = tls.wrap_socket(connection, server_side=True) if tls else connection
            with peer, peer.makefile("rb") as stream:
                while True:
                    answer(read_message(stream), peer)

    def accept() -> None:
        while True:
            threading.Thread(target=converse, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def take_real_names() -> tuple[ssl.SSLContext, Env]:
    """Points the providers' names at loopback. Returns a server's TLS for them, and the variables that trust it."""
    env = fresh_env("authority")
    new = "openssl req -x509 -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
    names = ",".join(f"DNS:{name}" for name in REAL_NAMES)
    sh(
        f"""
        {new} -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign 2>/dev/null
        {new} -subj /CN=provider -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
          -addext basicConstraints=CA:FALSE -addext subjectAltName={names} 2>/dev/null
        echo 127.0.0.1 {" ".join(REAL_NAMES)} >>/etc/hosts
        """,
        env,
    )
    home = Path(env["HOME"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(home / "cert.pem", home / "key.pem")
    return tls, dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], str(home / "ca.pem"))


def json_reply(status: str, body: Json, *headers: str) -> bytes:
    text = json.dumps(body)
    lines = [f"HTTP/1.1 {status}", "Content-Type: application/json", f"Content-Length: {len(text)}", *headers]
    return "\r\n".join([*lines, "", text]).encode()


def refusal(status: str, kind: str, message: str, *headers: str) -> bytes:
    return json_reply(status, {"type": "error", "error": {"type": kind, "message": message}}, *headers)


@dataclass
class Served:
    key: str
    input: int


class Provider:
    """Its model runs `commands` in the agent's shell, one a request, and then says "Done.". Gemini's runs none.

    A request costs a token for every four bytes, and OUTPUT_TOKENS. With a `budget`, that is taken from a bucket which
    starts full and refills in `window` seconds, and a request that the bucket cannot pay for gets a 429.
    """

    def __init__(self, commands: list[str], budget: int | None = None, window: float = 60) -> None:
        self.commands, self.budget, self.window = commands, budget, window
        self.served: list[Served] = []
        self.refused = 0
        self.lock = threading.Lock()
        self.full_at = time.monotonic()

    def charge(self, request: Served) -> float:
        """Returns 0 if the request is paid for, or else the seconds until it could be."""
        with self.lock:
            if self.budget:
                now = time.monotonic()
                full_at = max(self.full_at, now) + (request.input + OUTPUT_TOKENS) / self.budget * self.window
                if full_at > now + self.window:
                    self.refused += 1
                    return full_at - now - self.window
                self.full_at = full_at
            self.served.append(request)
            return 0

    def answer(self, request: Message, peer: socket.socket) -> None:
        reply = self.reply(request)
        is_head = request.first_line.startswith(b"HEAD ")
        peer.sendall(reply[: reply.index(b"\r\n\r\n") + 4] if is_head else reply)

    def reply(self, request: Message) -> bytes:
        method, target, _ = request.first_line.decode().split()
        path = target.partition("?")[0]
        if b"upgrade" in request.headers:
            return refusal("426 Upgrade Required", "invalid_request_error", "there is no WebSocket here")
        if method == "GET" and path.endswith("/models"):
            return json_reply("200 OK", {"data": [], "models": []})
        if method != "POST" or not path.endswith(("/v1/messages", "/v1/responses", "enerateContent")):
            return refusal("404 Not Found", "not_found_error", "there is no such route")
        turn = json.loads(request.body)
        if not any(turn.get(field) for field in ["messages", "input", "contents"]):
            return refusal("400 Bad Request", "invalid_request_error", "model and messages are required")
        key = b"".join(request.headers.get(name, b"") for name in [b"x-api-key", b"x-goog-api-key", b"authorization"])
        read = len(request.body) // 4
        if wait := self.charge(Served(key.decode().removeprefix("Bearer "), read)):
            later = f"Retry-After: {math.ceil(wait)}"
            return refusal("429 Too Many Requests", "rate_limit_error", "the tokens are spent", later)
        return STREAM_HEAD + chunk(self.events(path, turn, read)) + STREAM_END

    def events(self, path: str, turn: Json, read: int) -> bytes:
        if path.endswith("/responses"):
            done = sum(item.get("type") == "function_call_output" for item in turn["input"])
            calls: list[Json] = [
                {"name": "exec_command", "arguments": json.dumps({"cmd": command})}
                for command in self.commands[done : done + 1]
            ]
            return event_stream(responses_events(calls, read, OUTPUT_TOKENS))
        if path.endswith("/messages"):
            done = sum(message["role"] == "assistant" for message in turn["messages"])
            commands = self.commands[done : done + 1] if turn.get("tools") else []
            calls = [{"name": "Bash", "input": {"command": command}} for command in commands]
            return event_stream(messages_events(calls, read, OUTPUT_TOKENS))
        usage = {"promptTokenCount": read, "candidatesTokenCount": OUTPUT_TOKENS}
        answer = {"content": {"role": "model", "parts": [{"text": "Done."}]}, "finishReason": "STOP"}
        return f"data: {json.dumps({'candidates': [answer], 'usageMetadata': usage})}\n\n".encode()
