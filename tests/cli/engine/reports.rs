use std::process::Stdio;

use crate::support::{Machine, Ran, binary};

fn broken() -> Machine {
    let mut m = Machine::new();
    m.codex("[mcp_servers.lab]\ncommand = 'lab'\n");
    m.no_git_identity();
    m.write("~/tool.ini", "a = 1\nb = 2\n");
    m.profile(
        "run = { longest_turn = '1h', workspace = '~' }\nfiles.'~/tool.ini'.content = \"a = 1\\nb = 3\\n\"\nprograms.sh = '*'\n\
         commands.'odd, <name>'.check = 'printf \"100%% \\033[31m& ]]>\\n::error::forged\"; false'",
    );
    m
}

#[test]
fn each_format() {
    let m = broken();
    let varying = regex::Regex::new(r#"on \S+ as \S+|"(machine|user)": "[^"]*"|in [\d.]+m?s\."#).unwrap();
    let only = "file,program,command,mcp.tool-timeout,git.identity";
    for (command, format) in [
        ("check", "text"),
        ("plan", "text"),
        ("check", "json"),
        ("check", "junit"),
        ("check", "github"),
        ("apply", "text"),
    ] {
        let output = m.preflight(&[command, "--only", only, "--format", format]).expect(1).stdout;
        let output = output.replace(m.root().to_str().unwrap(), "").replace(only, "…");
        insta::assert_snapshot!(format!("{command}-{format}"), varying.replace_all(&output, "…"));
    }
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let mut m = broken();
    let on_terminal = |m: &Machine| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        m.command(binary()).args(["--only", "file"]).stdout(terminal.slave).status().unwrap();
        let mut shown = [0; 4096];
        let length = nix::unistd::read(&terminal.master, &mut shown).unwrap();
        shown[..length].contains(&0x1b)
    };
    m.set("TERM", "xterm");
    assert!(on_terminal(&m));
    assert!(!m.preflight(&["--only", "file"]).stdout.contains('\x1b'));
    m.set("NO_COLOR", "1");
    assert!(!on_terminal(&m));
}

/// Three agents with the same three servers, of which two die, each in its own way.
fn with_many_servers() -> Machine {
    let mut m = Machine::new();
    m.server("lab", "case $1 in db) echo no database >&2; exit 3 ;; web) echo no key >&2; exit 3 ;; esac");
    let names = ["db", "files", "web"];
    m.codex(
        &names
            .map(|name| format!("mcp_servers.{name} = {{ command = 'lab', args = ['{name}'], required = true }}\n"))
            .concat(),
    );
    let servers =
        names.map(|name| format!(r#""{name}": {{"command": "lab", "args": ["{name}"], "alwaysLoad": true}}"#));
    let servers = format!(r#"{{"mcpServers": {{{}}}}}"#, servers.join(", "));
    m.claude("{}");
    m.write("~/.claude.json", &servers);
    m.gemini(&servers.replace(r#", "alwaysLoad": true"#, ""));
    m.profile("run = { longest_turn = '20m', workspace = '~' }");
    m
}

#[test]
fn one_cause_is_one_entry_and_lines_fit_the_terminal() {
    let m = with_many_servers();
    let varying = regex::Regex::new(r"on \S+ as \S+|(?s)passed in.*").unwrap();
    let only = "--only=mcp.starts,mcp.tool-timeout,mcp.approval";
    let shown = m.on_terminal(72, &[only]);
    assert!(shown.lines().all(|line| line.chars().count() <= 72), "{shown}");
    insta::assert_snapshot!("many-servers", varying.replace_all(&shown, "…"));

    let piped = m.preflight(&[only]).expect(1).stdout;
    assert!(piped.ends_with("` fixes 6 of the failures.\n"), "{piped}");
    let verbose = m.preflight(&[only, "-v"]).stdout;
    assert_eq!(verbose.matches("FAIL  mcp.tool-timeout").count(), 6, "{verbose}");
}

#[test]
fn explain_lists_the_checks_in_columns() {
    let list = Machine::new().preflight(&["explain"]).expect(0).stdout;
    assert!(list.contains("\ngit.prompts           disposable  git would wait for a person\n"), "{list}");
}

#[test]
fn a_closed_pipe_is_quiet() {
    let m = broken();
    for (words, status) in [
        (&["--only", "file"][..], 1),
        (&["explain"], 0),
        (&["schema"], 0),
        (&["completions", "bash"], 0),
        (&["man"], 0),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = m.command(binary()).args(words).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(status), &b""[..]), "{words:?}");
    }
}

#[test]
fn a_misspelt_id_is_refused_with_the_nearest() {
    let m = Machine::new();
    let refusals = [m.preflight(&["--only", "git.identiy"]), m.preflight(&["explain", "git.identiy"])];
    assert!(refusals.into_iter().all(|ran: Ran| ran.expect(2).stderr.contains("`git.identity`")));
    assert!(m.preflight(&["explain", "git.identity"]).expect(0).stdout.contains("## Fix"));
}
