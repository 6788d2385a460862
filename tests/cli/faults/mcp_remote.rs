//! Servers at an address.

use std::sync::{Mutex, mpsc};

use serde_json::{Value, json};

use super::{fails, passes, warns};
use crate::support::{
    Machine,
    http::{respond, serve},
};

const EVENTS: &str = "200 OK\ncontent-type: text/event-stream";

fn reply_to(request: &Value) -> Value {
    let result = match request["method"].as_str() {
        Some("initialize") => {
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "far", "version": "1"}})
        }
        _ => json!({"tools": [{"name": "work", "inputSchema": {"type": "object"}}]}),
    };
    json!({"jsonrpc": "2.0", "id": request["id"], "result": result})
}

/// It redirects, demands a key and a session, and replies in both forms.
pub fn streamable() -> String {
    serve(|asked, out| match asked.json["method"].as_str() {
        _ if asked.target.ends_with("/mcp") => respond(out, "307 Moved\nlocation: /mcp/", ""),
        _ if !asked.headers.contains("authorization: bearer the-right-key") => respond(out, "401 No", "bad key"),
        Some("initialize") => respond(out, "200 OK\nmcp-session-id: s1", reply_to(&asked.json)),
        _ if !asked.headers.contains("mcp-session-id: s1") => respond(out, "400 No", "no session"),
        Some("tools/list") => {
            respond(out, EVENTS, format!("id: 0\ndata:\n\n: alive\r\n\r\ndata: {}\r\n\r\n", reply_to(&asked.json)))
        }
        _ => respond(out, "202 Accepted", ""),
    }) + "/mcp"
}

fn one_stream() -> String {
    let (sender, replies) = mpsc::channel();
    let replies = Mutex::new(replies);
    serve(move |asked, out| match asked.target.as_str() {
        "GET /sse" => {
            respond(out, EVENTS, "event: endpoint\ndata: /messages?session=1\n\n");
            replies.lock().unwrap().iter().take(2).for_each(|reply: Value| drop(write!(out, "data: {reply}\n\n")));
        }
        "POST /messages?session=1" => {
            asked.json.get("id").inspect(|_| sender.send(reply_to(&asked.json)).unwrap());
            respond(out, "202 Accepted", "");
        }
        _ => respond(out, "405 No", ""),
    }) + "/sse"
}

fn with_key(machine: &mut Machine, url: &str, key: &str) {
    machine.codex(&format!("[mcp_servers.far]\nurl = '{url}'\nbearer_token_env_var = 'FAR_KEY'\nrequired = true"));
    machine.set("FAR_KEY", key);
}

faults! {
    key_that_the_server_refuses: "mcp.starts" => |m| {
        with_key(m, &streamable(), "the-wrong-key");
        fails().naming("401").by_hand(|m| m.set("FAR_KEY", "the-right-key"))
    };
    remote_tool_that_needs_approval: "mcp.approval" => |m| {
        with_key(m, &streamable(), "the-right-key");
        warns().naming("work").disposable()
    };
    address_where_nothing_listens: "mcp.starts" => |m| {
        with_key(m, "http://127.0.0.1:1/mcp", "the-right-key");
        m.profile("imports = ['codex']");
        fails().naming("refused").by_hand(|m| with_key(m, &streamable(), "the-right-key"))
    };
    address_of_a_web_page: "mcp.starts" => |m| {
        with_key(m, &serve(|_, out| respond(out, "200 OK", "<html>")), "the-right-key");
        fails().naming("not MCP").by_hand(|m| with_key(m, &streamable(), "the-right-key"))
    };
    older_transport_for_codex: "mcp.starts" => |m| {
        with_key(m, &one_stream(), "the-right-key");
        fails().naming("405").by_hand(|m| with_key(m, &streamable(), "the-right-key"))
    };
    older_transport_for_opencode: "mcp.starts" => |m| {
        m.opencode(&json!({"mcp": {"far": {"type": "remote", "url": one_stream()}}}).to_string());
        passes()
    };
}

#[test]
fn no_request_goes_where_the_configuration_does_not_say() {
    let (sender, heard) = mpsc::channel();
    let elsewhere = serve(move |asked, _| sender.send(asked.target.clone()).unwrap());
    let mut machine = Machine::new();
    let status = |machine: &Machine, flags: &[&str]| {
        machine
            .preflight(&[&["check", "--only", "mcp,model", "--format", "json"], flags].concat())
            .status_of("mcp.starts")
    };
    machine.codex(&format!("model = 'x'\nopenai_base_url = '{elsewhere}'\nmcp_servers.far.url = '{elsewhere}'"));
    assert_eq!(status(&machine, &["--offline"]), "skip");
    with_key(
        &mut machine,
        &serve(move |_, out| respond(out, &format!("307 Moved\nlocation: {elsewhere}"), "")),
        "the-right-key",
    );
    assert_eq!(status(&machine, &[]), "skip");
    assert_eq!(heard.try_recv().ok(), None);

    // The agent may hold a login for it.
    machine.codex(&format!("mcp_servers.far.url = '{}'", streamable()));
    assert_eq!(status(&machine, &[]), "skip");
}
