//! What a release has stored opens in every later one. `tests/fixtures/stored-1` is root's home as 0.1.0 left it, after
//! two applies, a lock, a run and a call on a quota. It is never made anew: a new format gets a folder beside it.
//! `stored-2` has format 2 of the journal and of the profile's record, with a secret and a large source.
//! `stored-3` has format 3 of the journal, after a `gc`, and format 2 of the lock, with a tool from each registry.
//! `stored-4` has format 4 of the journal, with an owner, a line, a link and a folder as `source`.
//! `stored-5` has format 3 of the lock and of the profile's record, with an import from git, a download and a `.deb`.
//! `stored-6` has format 4 of the profile's record, with a quota that limits input and output apart.
//! `stored-7` has format 5 of it, with prices. `stored-1-runs` has more receipts of 0.1.0, for `report`.

use crate::support::{Machine, throwaway};

fn with_home(fixture: &str) -> Machine {
    let mut m = Machine::new();
    m.set("HOME", "/root");
    m.set("FIXTURE", format!("{}/tests/fixtures/{fixture}", env!("CARGO_MANIFEST_DIR")));
    m.as_administrator(r#"cd; umask 022; cp -r --no-preserve=mode "$FIXTURE/." ."#);
    m
}

#[test]
#[ignore = "needs root, since the journal names paths in /root"]
fn format_1_opens_whole() {
    throwaway(|| {
        let m = with_home("stored-1");
        m.as_administrator(
            r#"cd; mkdir made
               boot=$(cat /proc/sys/kernel/random/boot_id)
               sed -Ei "s/(\"boot\":\")[^\"]*/\1$boot/" .local/state/preflight/quota/glm.json"#,
        );
        let json = |words: &[&str]| m.preflight(&[words, &["--format", "json"]].concat()).expect(0).json();

        let receipt = "/root/receipt.json";
        assert_eq!(json(&["diff", receipt, receipt])["ok"], true);
        let checked = json(&["check", "--only", "file,dir,env"]);
        assert_eq!(checked["profile"]["name"], "team");
        assert!(m.read(receipt).contains(checked["profile"]["hash"].as_str().unwrap()));
        let status = m.preflight(&["quota", "status", "glm", "--format", "json"]).expect(0);
        assert!(
            status.stderr.is_empty() && status.json()["quotas"][0]["tokens"]["available"].as_f64().unwrap() < 900.0
        );
        let user_data = m.preflight(&["cloud-init", "-p", "/root/pinned.toml"]).expect(0).stdout;
        assert!(user_data.contains("sha512-41Cifkg6") && user_data.contains("12.4+deb12u15"), "{user_data}");

        let files = || ["note", ".codex/config.toml"].map(|name| m.read(format!("/root/{name}")));
        json(&["rollback"]);
        assert_eq!(files(), ["first", "# mine\nmodel = \"first\"\n"]);
        json(&["rollback", "0"]);
        assert_eq!(files(), ["mine\n", "# mine\nmodel = \"old\"\n"]);
        assert_eq!(m.read("/root/.profile"), "# mine\n");
        assert!(!m.path("/root/made").exists());
    });
}

#[test]
#[ignore = "needs root, since the journal names paths in /root"]
fn a_journal_of_format_1_goes_on_in_format_2() {
    throwaway(|| {
        let m = with_home("stored-1");
        let files = || ["note", ".codex/config.toml"].map(|name| m.read(format!("/root/{name}")));
        let found = ["mine\n", "# mine\nmodel = \"old\"\n"];
        let left = files();
        for profile in ["files.'~/note'.content = 'third'", ""] {
            m.write("/root/team.toml", profile);
            m.preflight(&["apply", "-p", "/root/team.toml", "--only", "file,setting"]).expect(0);
        }
        assert_eq!(files(), found);
        m.preflight(&["rollback", "2"]).expect(0);
        assert_eq!(files(), left);
        m.preflight(&["rollback", "0"]).expect(0);
        assert_eq!(files(), found);
    });
}

#[test]
#[ignore = "needs root, since the journal names paths in /root"]
fn format_2_opens_whole() {
    throwaway(|| {
        let m = with_home("stored-2");
        m.as_administrator("cd; chmod 600 .config/preflight/secrets/KEY");
        m.preflight(&["apply", "--only", "file"]).expect(0);
        assert_eq!(m.read("/root/large").lines().count(), 2000);
        m.preflight(&["rollback", "0"]).expect(0);
        let files = ["note", ".codex/config.toml", ".profile"].map(|name| m.read(format!("/root/{name}")));
        assert_eq!(files, ["key = a dummy value\n", "# mine\nmodel = 'old'\n", "# mine\n"]);
        assert!(!m.path("/root/.config/preflight/secrets/KEY").exists());
    });
}

#[test]
#[ignore = "needs root, since the journal names paths in /root"]
#[cfg(target_arch = "x86_64")]
fn format_3_opens_whole_and_its_lock_names_the_same_environment() {
    throwaway(|| {
        let mut m = with_home("stored-3");
        m.env.remove("PREFLIGHT_SYSCONFDIR");
        let id = "617c1f13a360dc50797e087d37f47110";
        m.as_administrator(&format!(
            "umask 022; mkdir -p /opt/preflight/{{current,v1/environments/{id}}}
             ln -s ../v1/environments/{id} /opt/preflight/current/root"
        ));
        let checked = m.preflight(&["check", "--locked", "--only", "tool", "--format", "json"]).expect(1);
        assert_eq!(checked.findings("tool")[0]["seen"]["environment"], id);
        m.preflight(&["rollback", "0"]).expect(0);
        assert_eq!(m.read("/root/.profile"), "# mine\n");
        assert!(!m.path("/opt/preflight/current/root").is_symlink());
    });
}

#[test]
#[ignore = "needs root, since the journal names paths in /root"]
fn format_4_opens_whole() {
    throwaway(|| {
        let m = with_home("stored-4");
        m.as_administrator("cd; chown 1234:1234 given; rm -r tree team.toml");
        let checked = m.preflight(&["check", "--only", "file", "--format", "json"]).expect(0);
        assert_eq!(checked.findings("file").len(), 4);
        m.preflight(&["rollback", "0"]).expect(0);
        m.as_administrator("cd; test -O given -a ! -e copy -a ! -L link");
        assert_eq!(["given", "shared"].map(|name| m.read(format!("/root/{name}"))), ["mine\n", "mine\n"]);
    });
}

#[test]
#[ignore = "needs root, and Debian 12, for which the lock pins apt's packages"]
#[cfg(target_arch = "x86_64")]
fn format_3_of_the_lock_and_of_the_profiles_record_open_whole() {
    throwaway(|| {
        let m = with_home("stored-5");
        let locked = ["--locked", "--offline", "--only", "repo"];
        // The import's origin is gone, so only its pin and the state folder can give its file.
        m.preflight(&[&["check", "-p", "/root/team.toml"], &locked[..]].concat()).expect(0);
        m.as_administrator("cd; rm team.toml tool.deb preflight.lock");
        m.preflight(&[&["check"], &locked[..]].concat()).expect(0);
        let user_data = m.preflight(&["cloud-init", "--var", "word=second"]).expect(0).stdout;
        for part in ["second", "imported", "pf-group", "pf-service", "pf-tool", "d4e4877bac97"] {
            assert!(user_data.contains(part), "{part}: {user_data}");
        }
    });
}

#[test]
fn format_4_of_the_profiles_record_opens_whole() {
    let m = Machine::new();
    let record = include_str!("../fixtures/stored-6/.local/state/preflight/applied.json");
    m.write("~/.local/state/preflight/applied.json", record);
    let status = m.preflight(&["quota", "status", "q", "--format", "json"]).expect(0).json();
    assert_eq!(["input_tokens", "output_tokens"].map(|key| &status["quotas"][0][key]["limit"]), [400_000, 80_000]);
}

#[test]
fn format_5_of_the_profiles_record_opens_whole() {
    let m = Machine::new();
    let record = include_str!("../fixtures/stored-7/.local/state/preflight/applied.json");
    m.write("~/.local/state/preflight/applied.json", record);
    let run = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/bakeoff/codex/logging.json");
    assert_eq!(m.preflight(&["report", run, "--format", "json"]).expect(0).json()["totals"]["cost"], 0.0581);
}
