//! The examples in the README, `docs/` and `checks/` work as they are written.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

use crate::support::{Machine, Sshd, throwaway};

fn pages() -> Vec<PathBuf> {
    let pattern = |pages| glob::glob(&format!("{}/{pages}", env!("CARGO_MANIFEST_DIR"))).unwrap().flatten();
    ["README.md", "docs/*.md", "checks/*.md"].into_iter().flat_map(pattern).collect()
}

/// The page's fenced blocks in these languages, given as a regular expression.
fn blocks(page: &Path, languages: &str) -> Vec<String> {
    let block = Regex::new(&format!(r"(?ms)^```(?:{languages})\n(.*?)^```$")).unwrap();
    block.captures_iter(&fs::read_to_string(page).unwrap()).map(|found| found[1].into()).collect()
}

fn with_keys() -> Machine {
    let mut m = Machine::new();
    ["CODEX_API_KEY", "ANTHROPIC_API_KEY"].iter().for_each(|name| m.set(name, "dummy-key"));
    m
}

#[test]
fn every_profile_loads() {
    let profiles = pages().into_iter().flat_map(|page| blocks(&page, "toml"));
    let profiles: Vec<_> = profiles.filter(|text| !text.starts_with("[[trace]]")).collect();
    assert!(profiles.len() > 10, "{profiles:?}");
    for text in profiles {
        let mut m = Machine::new();
        m.profile(&text);
        let ran = m.preflight(&["--only", "run.exclusive"]);
        assert_ne!(ran.status, 2, "{text}\n{}", ran.stderr);
    }
}

#[test]
fn every_link_to_a_file_leads_to_one() {
    let link = Regex::new(r"[[:alnum:]`]\]\(([^):#]+)(#[^)]*)?\)").unwrap();
    for page in pages() {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            assert!(page.with_file_name(&found[1]).exists(), "{}: {}", page.display(), &found[0]);
        }
    }
}

/// Each page's commands run in order, on a machine that has the files and hosts which they name. It has no network, so
/// "not ready" is an answer too.
#[test]
#[ignore = "needs root and sshd"]
fn every_command_does_its_job() {
    throwaway(|| {
        let sshd = Sshd::start();
        Machine::new().executable("/usr/local/bin/codex", "#!/bin/sh\n");
        fs::write("/root/.npmrc", "fetch-retries=0").unwrap();
        let command = Regex::new(r"(?m)^(?:\$ )?(?:sudo )?((?:preflight|codex) [^(\n].*)").unwrap();
        let mut count = 0;
        for page in pages() {
            let m = with_keys();
            m.git_identity();
            m.claude("{}");
            m.program("ssh", &format!("exec /usr/bin/ssh -F {} \"$@\"", sshd.file("ssh_config").display()));
            m.program("codex", r#"echo '{"type":"thread.started","thread_id":"t"}'"#);
            m.executable("harness.py", "#!/bin/sh\n");
            m.write("team.toml", "quota.glm.tokens = 120000");
            m.write("fleet.txt", "vm-1\nvm-2");
            m.sh(&format!("cp -r '{}/tests/fixtures/bakeoff' runs", env!("CARGO_MANIFEST_DIR"))).expect(0);
            m.sh("git init -q; git add .; git commit -qm first").expect(0);
            for found in command.captures_iter(&blocks(&page, "sh|console").concat()) {
                // These agents are stubs, which no run would get past.
                let mut line = found[1].replace("preflight run ", "preflight run --skip rehearse ");
                if line.contains("quota serve") {
                    line = format!("/usr/bin/timeout 5 {line} | grep -q ^http:// || exit 2");
                }
                let ran = m.sh(&line);
                assert!(ran.status <= 1, "{}: {}\n{ran:?}", page.display(), &found[1]);
                count += 1;
            }
        }
        assert!(count > 20, "only {count} commands were found");
    });
}

#[test]
#[ignore = "needs root and real agents"]
fn the_readme_shows_a_real_report() {
    throwaway(|| {
        let m = with_keys();
        ["codex", "claude"].iter().for_each(|name| m.real_agent("agents", name));
        m.write(
            "~/.codex/config.toml",
            "sandbox_mode = 'danger-full-access'
             mcp_servers.worker = { command = 'worker', default_tools_approval_mode = 'approve' }",
        );
        m.write(
            "~/.claude/settings.json",
            r#"{"permissions": {"allow": ["Bash", "Edit", "Write"]}, "env": {"DISABLE_AUTOUPDATER": "1"}}"#,
        );
        m.server("worker", "");
        m.no_git_identity();
        nix::unistd::sethostname("vm-7").unwrap();
        let ran = m.sh("git init -q ~/repo; cd ~/repo; preflight -p bakeoff");
        let steady = |report: &str| Regex::new(r"\d+ passed in [\w.]+s").unwrap().replace(report, "…").into_owned();
        let shown = &blocks(&pages()[0], "console")[0];
        assert_eq!(steady(shown.split_once('\n').unwrap().1), steady(&ran.stdout), "\n{}", ran.stdout);
    });
}
