"""A stand-in model that gives codex and claude-code the job of a rehearsal, so that they can be timed on their own."""

import http.server
import json
import threading
import uuid
from typing import Any

Json = dict[str, Any]
LONG_TEXT = "A long report, as a model would write it at the end of a task, in a single call of one tool.\n" * 330
COMMIT = "git add -f {0} && git commit -q -m job"


def codex_turns(request: Json, file: str) -> list[list[Json]]:
    def shell(command: str) -> Json:
        return {"name": "exec_command", "arguments": json.dumps({"cmd": command, "yield_time_ms": 30_000})}

    server = next(tool["name"] for tool in request["tools"] if tool["type"] == "namespace" and "s0" in tool["name"])
    return [
        [{"name": "work", "namespace": server, "arguments": "{}"}],
        [shell("echo shell works"), shell("rg -l needle job")],
        [shell(f"cat >{file} <<'END'\n{LONG_TEXT}END")],
        [shell(COMMIT.format(file))],
    ]


def claude_turns(file: str, home: str, as_child: bool) -> list[list[Json]]:
    def call(name: str, **arguments: str) -> Json:
        return {"name": name, "input": arguments}

    look = [call("Read", file_path=f"{home}/job/a.text"), call("Bash", command="grep -rl needle job")]
    return [
        [call("Bash", command="echo shell works"), *([] if as_child else look)],
        [call("Write", file_path=f"{home}/{file}", content=LONG_TEXT)],
        [call("Bash", command=COMMIT.format(file))],
    ]


def responses_events(calls: list[Json], read: int = 9, written: int = 9) -> list[Json]:
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    items = [{"type": "function_call", "call_id": uuid.uuid4().hex, **call} for call in calls]
    done = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    events: list[Json] = [{"type": "response.output_item.done", "item": item} for item in items or [done]]
    return [*events, {"type": "response.completed", "response": {"id": uuid.uuid4().hex, "usage": usage}}]


def messages_events(calls: list[Json], read: int = 9, written: int = 9) -> list[Json]:
    usage = {"input_tokens": read, "output_tokens": written}
    message = {"id": uuid.uuid4().hex, "type": "message", "role": "assistant", "content": [], "usage": usage}
    blocks = [
        (
            {"type": "tool_use", "id": uuid.uuid4().hex, "name": call["name"], "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(call["input"])},
        )
        for call in calls
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."})]
    events: list[Json] = [{"type": "message_start", "message": {**message, "model": "glm-5.2"}}]
    for index, (block, delta) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    return [*events, {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]


def event_stream(events: list[Json]) -> bytes:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def serve_job(home: str) -> str:
    """Returns its address. The prompt "as-child" asks for the shorter job of a server's child."""
    turns_left: list[list[Json]] = []

    class Model(http.server.BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            raw = self.rfile.read(int(self.headers["Content-Length"]))
            request, is_codex = json.loads(raw), self.path.endswith("/responses")
            if b'"function_call_output"' not in raw and b'"tool_result"' not in raw and request.get("tools"):
                file = f"{uuid.uuid4().hex}.txt"
                turns_left[:] = codex_turns(request, file) if is_codex else claude_turns(file, home, b"as-child" in raw)
            calls = turns_left.pop(0) if turns_left and request.get("tools") else []
            body = event_stream(responses_events(calls) if is_codex else messages_events(calls))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
