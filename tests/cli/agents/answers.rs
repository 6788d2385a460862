//! Servers that bend the protocol, or speak only its newest version: which agents get their tools.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::real::{AGENTS, machine_with};
use crate::support::{
    Machine, Model,
    http::{respond, serve},
    throwaway,
};

const ALL: &str = "claude codex gemini opencode";
const TYPESCRIPT: &str = "claude gemini opencode";
const OLD_SDK: &str = "gemini opencode";

/// A server's name, a change to the answers of a sound one, and the agents that do not get its last tool.
type Row = (&'static str, fn(&mut Value), &'static str);

/// One whose name starts with `web` is at an address.
const SERVERS: &[Row] = &[
    ("sound", |_| {}, ""),
    ("noinfo", |it| remove(&mut it["initialize"], "serverInfo"), ALL),
    ("noversion", |it| remove(&mut it["initialize"]["serverInfo"], "version"), ALL),
    ("nocapabilities", |it| remove(&mut it["initialize"], "capabilities"), ALL),
    ("undeclared", |it| it["initialize"]["capabilities"] = json!({}), TYPESCRIPT),
    ("oddversion", |it| it["initialize"]["protocolVersion"] = json!("1.0"), TYPESCRIPT),
    ("oldversion", |it| it["initialize"]["protocolVersion"] = json!("2024-11-05"), ""),
    ("nullinstructions", |it| it["initialize"]["instructions"] = Value::Null, TYPESCRIPT),
    ("nullprompts", |it| it["initialize"]["capabilities"]["prompts"] = Value::Null, TYPESCRIPT),
    ("nullcursor", |it| it["list"]["nextCursor"] = Value::Null, OLD_SDK),
    ("nulldescription", |it| tool(it)["description"] = Value::Null, OLD_SDK),
    ("nullhint", |it| tool(it)["annotations"] = json!({"readOnlyHint": null}), OLD_SDK),
    ("nullrequired", |it| tool(it)["inputSchema"]["required"] = Value::Null, OLD_SDK),
    ("anyproperty", |it| tool(it)["inputSchema"]["properties"] = json!({"a": true}), OLD_SDK),
    ("numberdescription", |it| tool(it)["description"] = json!(5), ALL),
    ("arrayoutput", |it| tool(it)["outputSchema"] = json!({"type": "array"}), "gemini"),
    ("nulloutput", |it| tool(it)["outputSchema"] = Value::Null, "gemini"),
    ("pages", two_pages, "gemini"),
    ("stateless", stateless, OLD_SDK),
    ("nolisthints", |it| stateless_without_hints(it, "list"), OLD_SDK),
    ("nodiscoverhints", |it| stateless_without_hints(it, "discover"), "codex gemini opencode"),
    ("webstateless", stateless, "codex gemini opencode"),
    ("webping", |it| it["before"] = json!("event: ping\ndata: alive\n\n"), "codex"),
    ("webjunk", |it| it["before"] = json!("data: alive\n\n"), "claude codex gemini"),
];

fn remove(table: &mut Value, key: &str) {
    table.as_object_mut().unwrap().remove(key);
}

fn tool(answers: &mut Value) -> &mut Value {
    &mut answers["list"]["tools"][0]
}

fn two_pages(answers: &mut Value) {
    answers["next"] = answers["list"].take();
    answers["list"] = json!({"tools": [{"name": "first", "inputSchema": {"type": "object"}}], "nextCursor": "2"});
}

fn stateless(answers: &mut Value) {
    remove(answers, "initialize");
    answers["discover"] = json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}});
    for method in ["discover", "list"] {
        answers[method]["resultType"] = json!("complete");
        answers[method]["ttlMs"] = json!(0);
        answers[method]["cacheScope"] = json!("private");
    }
}

fn stateless_without_hints(answers: &mut Value, method: &str) {
    stateless(answers);
    remove(&mut answers[method], "ttlMs");
    remove(&mut answers[method], "cacheScope");
}

/// It answers from the files in the folder that it is given. Without `initialize`, it demands the version in `_meta`.
const SERVER: &str = r#"while read -r line; do
  case $line in *'"id":'*) id=${line#*'"id":'}; id=${id%%[,\}]*} ;; *) continue ;; esac
  case $line in
    *'"initialize"'*) file=initialize ;;
    *'"server/discover"'*) file=discover ;;
    *'"cursor"'*) file=next ;;
    *'"tools/list"'*) file=list ;;
    *) file=none ;;
  esac
  case $line in *'/protocolVersion":"2026-07-28"'*) ;; *) [ -e "$1/initialize" ] || file=none ;; esac
  if [ -e "$1/$file" ]; then read -r result <"$1/$file"; body="\"result\":$result"
  else body='"error":{"code":-32601,"message":"unknown"}'; fi
  printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$body"
done"#;

fn at_address(answers: Value) -> String {
    serve(move |asked, out| {
        let method = asked.json["method"].as_str().unwrap_or_default();
        let has_headers = asked.headers.contains(&format!("mcp-method: {method}"))
            && asked.headers.contains("mcp-protocol-version: 2026-07-28");
        let reply = |key: &str, value: &Value| json!({"jsonrpc": "2.0", "id": asked.json["id"], key: value});
        match answers.get(method.rsplit('/').next().unwrap()) {
            _ if method.is_empty() => respond(out, "405 No", ""),
            _ if asked.json["id"].is_null() => respond(out, "202 Accepted", ""),
            _ if answers["initialize"].is_null() && !has_headers => {
                let error = json!({"code": -32022, "message": "Unsupported", "data": {"supported": ["2026-07-28"]}});
                respond(out, "400 No\ncontent-type: application/json", reply("error", &error))
            }
            Some(result) => {
                let before = answers["before"].as_str().unwrap_or_default();
                let events = format!("{before}event: message\ndata: {}\n\n", reply("result", result));
                respond(out, "200 OK\ncontent-type: text/event-stream", events)
            }
            None => {
                let error = json!({"code": -32601, "message": "unknown"});
                respond(out, "200 OK\ncontent-type: application/json", reply("error", &error))
            }
        }
    })
}

/// Gives every agent these servers. Each server has the tool `last_of_NAME`.
fn configure(machine: &Machine, rows: &[Row]) {
    machine.program("lab", SERVER);
    let mut codex = "mcp_optional_startup_grace_ms = 0\n".to_owned();
    let [mut claude, mut gemini, mut opencode] = [(); 3].map(|()| Map::new());
    for &(name, change, _) in rows {
        let mut answers = json!({
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "lab", "version": "1"}},
            "list": {"tools": [{"name": format!("last_of_{name}"), "description": "Works", "inputSchema": {"type": "object"}}]},
        });
        change(&mut answers);
        let (mut common, own) = if name.starts_with("web") {
            let url = at_address(answers);
            codex += &format!("mcp_servers.{name}.url = '{url}'\n");
            (json!({"type": "http", "url": url}), json!({"type": "remote", "url": url}))
        } else {
            let dir = machine.path(format!("~/answers/{name}"));
            for (method, result) in answers.as_object().unwrap() {
                machine.write(dir.join(method), format!("{result}\n"));
            }
            codex += &format!("mcp_servers.{name} = {{ command = 'lab', args = [{dir:?}] }}\n");
            (json!({"command": "lab", "args": [dir]}), json!({"type": "local", "command": ["lab", dir]}))
        };
        opencode.insert(name.into(), own);
        gemini.insert(name.into(), common.clone());
        common["alwaysLoad"] = json!(true);
        claude.insert(name.into(), common);
    }
    let provider =
        json!({"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "{env:URL}/v1"}, "models": {"m": {}}});
    let auth = json!({"auth": {"selectedType": "gemini-api-key"}});
    machine.write("~/.codex/config.toml", codex);
    machine.write("~/.claude.json", json!({"mcpServers": claude}).to_string());
    machine.write("~/.gemini/settings.json", json!({"security": auth, "mcpServers": gemini}).to_string());
    let opencode = json!({"model": "x/m", "provider": {"x": provider}, "mcp": opencode});
    machine.write("~/.config/opencode/opencode.json", opencode.to_string());
}

fn lost_by(agent: &str) -> BTreeSet<String> {
    SERVERS.iter().filter(|(.., losers)| losers.contains(agent)).map(|(name, ..)| name.to_string()).collect()
}

#[test]
fn the_check_reports_each_server_whose_tools_an_agent_loses() {
    let machine = Machine::new();
    machine.codex("");
    machine.claude("{}");
    machine.gemini("{}");
    machine.opencode("{}");
    configure(&machine, SERVERS);
    let ran = machine.preflight(&["check", "--only", "mcp.starts,mcp.tools", "--format", "json"]).expect(1);
    let findings = [ran.findings("mcp.starts"), ran.findings("mcp.tools")].concat();
    for agent in ALL.split(' ') {
        let problems = findings.iter().filter(|it| it["status"] == "fail" || it["status"] == "warn");
        let servers = problems.filter_map(|it| it["subject"].as_str()?.strip_prefix(&format!("{agent}/")));
        assert_eq!(servers.map(String::from).collect::<BTreeSet<_>>(), lost_by(agent), "{agent}");
    }
    let of_gemini = findings.iter().find(|it| it["subject"] == "gemini/stateless").unwrap();
    assert!(of_gemini["message"].as_str().unwrap().contains("only MCP 2026-07-28"), "{of_gemini}");
}

#[test]
#[ignore = "needs root and real agents"]
fn the_real_agents_lose_the_same() {
    throwaway(|| {
        for real in AGENTS {
            let model = Model::saying("Done.");
            let mut machine = machine_with(real, &model);
            machine.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
            configure(&machine, SERVERS);
            // Headless, gemini-cli offers only the tools that need no approval.
            let ran = machine.sh(&real.run.replace("gemini -m", "gemini --yolo -m")).expect(0);
            let tools: Vec<_> = model.requests().into_iter().flat_map(|request| request.tools).collect();
            let is_lost = |name: &String| !tools.iter().any(|tool| tool.name.ends_with(&format!("last_of_{name}")));
            let lost: BTreeSet<_> = SERVERS.iter().map(|(name, ..)| name.to_string()).filter(is_lost).collect();
            assert_eq!(lost, lost_by(real.name), "{}\n{ran:?}", real.name);
        }
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn a_stateless_server_is_rehearsed() {
    throwaway(|| {
        let mut machine = crate::rehearse::ready(&["codex", "claude", "gemini"]);
        machine.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
        configure(&machine, &[("stateless", stateless, "")]);
        let ran = machine.preflight(&["rehearse", "--format", "json"]);
        let calls = ran.findings("rehearse.call");
        let reached: Vec<_> = calls.iter().filter(|it| it["status"] == "pass").map(|it| &it["subject"]).collect();
        assert_eq!(reached, ["claude/stateless", "codex/stateless"], "{}", ran.stdout);
        let refused = &ran.findings("rehearse.tools")[0];
        assert_eq!(refused["subject"], "gemini/stateless");
        assert!(refused["message"].as_str().unwrap().contains("refused `initialize`"), "{refused}");
    });
}
