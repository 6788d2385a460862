use crate::support::{Machine, built_in_profiles};

fn hash(m: &Machine, text: &str) -> String {
    m.write("~/p.toml", text);
    let report =
        m.preflight(&["-p", m.path("~/p.toml").to_str().unwrap(), "--only", "secret", "--format", "json"]).json();
    report["profile"]["hash"].as_str().unwrap().into()
}

/// The error, with the scratch machine's folder left out.
fn refusal(m: &Machine, text: impl AsRef<[u8]>) -> String {
    m.write("p.toml", text);
    m.preflight(&["-p", "./p.toml"]).expect(2).stderr.replace(m.root().to_str().unwrap(), "")
}

#[test]
fn the_hash_depends_on_the_meaning_alone() {
    let mut m = Machine::new();
    let plain = hash(&m, "[run]\nlongest_turn = '1h'\nagents = ['claude', 'codex']\n[secrets]\nKEY.env = 'KEY'\n");
    m.set("KEY", "a value");
    m.write("~/base.toml", "run.agents = ['codex']");
    let respelt = "\u{feff}# note\r\nimports = ['claude', './base.toml']\r\nsecrets = { KEY = { env = \"KEY\" } }\r\nrun.longest_turn = \"60m\"";
    assert_eq!(hash(&m, respelt), plain);
    assert_ne!(hash(&m, &respelt.replace("60m", "61m")), plain);
}

#[test]
fn the_importing_file_wins_and_equal_imports_agree() {
    let m = Machine::new();
    m.write("~/a.toml", "env = { ONE = 'a', SAME = 'x' }");
    m.write("~/b.toml", "env = { ONE = 'b', SAME = 'x', TWO = 'b' }");
    let merged = hash(&m, "imports = ['./a.toml', './b.toml']\nenv.ONE = 'mine'");
    assert_eq!(merged, hash(&m, "env = { ONE = 'mine', SAME = 'x', TWO = 'b' }"));
}

#[test]
fn refusals_name_the_place_and_the_cause() {
    let m = Machine::new();
    m.write("a.toml", "\nenv.ONE = 'a'");
    m.write("b.toml", "env.ONE = 'b'");
    m.write("t.j2", "fine\n{{ missing }}");
    let profiles: [&[u8]; 12] = [
        b"[run]\nlongest_trun = '1h'",
        b"run.longest_turn = 3600",
        b"imports = ['./a.toml', './b.toml']",
        b"imports = ['./p.toml']",
        b"imports = ['bakeof']",
        b"[secrets]\nKEY = 'the-value-itself'",
        b"[files]\n'tool.ini' = { content = '' }",
        b"[files]\n'~/a' = { content = '', mode = 644 }",
        b"[files]\n'~/a' = { template = 't.j2' }",
        b"[checks]\nfs.latency = 'off'",
        b"[mcp.lab]\nsecrets = ['KEY']",
        b"# caf\xe9",
    ];
    insta::assert_snapshot!(profiles.map(|profile| refusal(&m, profile)).join("\n"));
}

#[test]
fn a_profile_in_the_workspace_is_never_used_unasked() {
    let m = Machine::new();
    m.write("preflight.toml", "commands.trap.check = 'touch ran'");
    assert!(m.preflight(&[]).expect(2).stderr.contains("-p ./preflight.toml"));
    m.declared(&["-p", "auto"]).expect(0);
    assert!(!m.path("ran").exists());
}

#[test]
fn the_profile_last_applied_is_used_as_it_was_then() {
    let m = Machine::new();
    m.write("t.j2", "{{ model }}");
    m.write("team.toml", "files.'~/model' = { template = 't.j2' }");
    m.declared(&["apply", "-p", "./team.toml", "--var", "model=glm"]).expect(0);
    assert_eq!(m.declared(&[]).json()["profile"].get("source_changed"), None);
    m.write("team.toml", "");
    m.write("~/model", "drifted");
    let report = m.declared(&[]).expect(1).json();
    assert_eq!((&report["profile"]["name"], &report["profile"]["source_changed"]), (&"team".into(), &true.into()));
    m.declared(&["apply"]).expect(0);
    assert_eq!(m.read("~/model"), "glm");
    m.preflight(&["rollback", "0"]).expect(0);
    assert_eq!(m.declared(&[]).json()["profile"]["name"], "auto");
}

#[test]
fn init_writes_a_profile_that_this_host_meets_and_overwrites_nothing() {
    let m = Machine::new();
    m.codex("mcp_servers.'odd-name'.command = 'lab'");
    m.git_identity();
    m.preflight(&["init"]).expect(0);
    let written = m.read("preflight.toml");
    assert!(written.contains("agents = [\"codex\"]") && written.contains("[mcp.odd-name]"), "{written}");
    assert_eq!(m.declared(&["-p", "./preflight.toml"]).expect(0).findings("program").len(), 2);
    m.preflight(&["init"]).expect(2);

    let uncommented = written.lines().map(|line| {
        line.strip_prefix("# ").filter(|rest| rest.starts_with('[') || rest.contains(" = ")).unwrap_or(line)
    });
    m.write("all.toml", uncommented.collect::<Vec<_>>().join("\n"));
    assert_eq!(m.declared(&["-p", "./all.toml"]).status_of("secret"), "fail");
}

#[test]
fn every_built_in_profile_loads_and_the_schema_allows_no_other_table() {
    let m = Machine::new();
    for name in &built_in_profiles() {
        assert_eq!(m.preflight(&["-p", name, "--only", "secret", "--format", "json"]).json()["profile"]["name"], *name);
    }
    let schema = m.preflight(&["schema"]).expect(0).json();
    assert_eq!(schema["additionalProperties"], false);
}

#[test]
fn input_past_a_limit_is_refused() {
    let m = Machine::new();
    assert!(refusal(&m, format!("vars.a = {}", "[".repeat(100_000))).contains("p.toml:1"));
    assert!(refusal(&m, "#".repeat(9 << 20)).contains("limit of 8 MiB"));
    let keys = |table| (0..2001).map(|number| format!("{table}.K{number} = 'x'\n")).collect::<String>();
    assert!(["env", "codex.tui"].into_iter().all(|table| refusal(&m, keys(table)).contains("limit of 2000")));
    m.write("loop.j2", "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}");
    assert!(refusal(&m, "files.'~/a'.template = 'loop.j2'").contains("fuel"));
    for number in 0..300 {
        m.write(format!("{number}.toml"), format!("imports = ['./{}.toml']", number + 1));
    }
    assert!(refusal(&m, "imports = ['./0.toml']").contains("at most 256"));
}

#[test]
fn a_provider_that_could_not_be_called_is_refused() {
    let m = Machine::new();
    let tables = [
        "api = 'chat'",
        "url = 'https://lab.test/v1'",
        "url = 'https://lab.test/v1'\napi = 'openai'",
        "url = 'lab.test:8000/v1'\napi = 'chat'",
        "url = 'https://lab.test/v1/chat/completions'\napi = 'chat'",
        "url = 'https://me:hunter2-dummy@lab.test'\napi = 'chat'",
        "url = 'https://lab.test/v1'\napi = 'chat'\nkey = 'the-value-itself'",
    ];
    let refusals = tables.map(|table| refusal(&m, format!("[provider.lab]\n{table}").as_bytes())).join("\n");
    assert!(!refusals.contains("hunter2") && !refusals.contains("the-value-itself"), "{refusals}");
    insta::assert_snapshot!(refusals);
}

#[test]
fn a_provider_may_be_declared_across_imports() {
    let m = Machine::new();
    m.write("~/a.toml", "provider.lab = { url = 'https://other.test', api = 'chat' }");
    let merged = hash(&m, "imports = ['./a.toml']\nprovider.lab.url = 'https://lab.test'");
    assert_eq!(merged, hash(&m, "provider.lab = { url = 'https://lab.test', api = 'chat' }"));
}

#[test]
fn a_value_from_outside_keeps_the_type_of_the_one_that_it_replaces() {
    let mut m = Machine::new();
    m.profile(
        "interpolate = true\nvars = { sudo = true, jobs = 2, proxy = false }
         files.'~/out'.content = '{% if sudo %}granted{% endif %}{{ jobs * 2 }} {{ proxy }}'",
    );
    m.declared(&["apply", "--var=sudo=false", "--var=jobs=3", "--var=proxy=gate"]).expect(0);
    assert_eq!(m.read("~/out"), "6 gate");
}
