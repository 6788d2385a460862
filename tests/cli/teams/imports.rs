//! Imports from git.

use std::os::unix::fs::PermissionsExt;

use super::{commit, import, refuses, run};
use crate::support::{Machine, http};

#[test]
fn an_import_follows_its_branch_until_it_is_pinned_and_then_needs_no_origin() {
    let mut m = Machine::new();
    m.write("~/.gitconfig", "[core]\nautocrlf = true\n");
    let files = [
        ("roles/base.toml", "imports = ['../common.toml']\nfiles.'~/note'.source = 'note'"),
        ("roles/note", "one\n"),
        ("common.toml", "files.'~/filled'.template = 't.j2'"),
        ("t.j2", "{{ 1 + 1 }}"),
    ];
    let url = commit(&m, "team", &files);
    m.profile(&format!("imports = [{}]", import(&url, "roles/base.toml")));
    refuses(&m, &["--offline"], &["has not been fetched", "profile.toml:1"]);
    refuses(&m, &["--locked"], &["does not pin it", &url]);
    let first = run(&m, &["apply"]).expect(0).has("profile", "warn", "no lock pins");
    assert_eq!([m.read("~/note"), m.read("~/filled")], ["one\n", "2"]);
    let vendored = run(&m, &["-p", m.path("~/team/roles/base.toml").to_str().unwrap()]).expect(0);
    assert_eq!(first.json()["profile"]["hash"], vendored.json()["profile"]["hash"]);

    commit(&m, "team", &[("roles/note", "two\n")]);
    run(&m, &["--offline"]).expect(0);
    run(&m, &["check"]).expect(1);
    run(&m, &["lock"]).expect(0);
    commit(&m, "team", &[("roles/note", "three\n")]);
    assert_eq!(run(&m, &["lock"]).expect(0).changed(), 0);
    // A machine that has never fetched it gets the pinned commit, which is no branch's tip.
    m.sh("rm -r ~/.local/state/preflight/imports").expect(0);
    assert_eq!(run(&m, &["apply", "--locked"]).expect(0).status_of("profile"), "absent");
    assert_eq!(m.read("~/note"), "two\n");

    refuses(&m, &["lock", "--offline", "--update", &url], &["--offline"]);
    run(&m, &["lock", "--update", &format!("{url}/")]).expect(0);
    m.program("git", "exit 97");
    run(&m, &["apply", "--locked"]).expect(0);
    assert_eq!(m.read("~/note"), "three\n");
    assert!(m.preflight(&["cloud-init"]).expect(0).stdout.contains("three"));

    let removed = m.preflight(&["gc", "--keep", "1", "--format", "json"]).expect(0).json();
    assert_eq!(removed["hosts"][0]["removed"]["imports"].as_array().unwrap().len(), 1);
    run(&m, &["--offline"]).expect(0);
    m.env.remove("PREFLIGHT_PROFILE");
    assert_eq!(run(&m, &[]).expect(0).json()["profile"].get("source_changed"), None);
}

#[test]
fn nothing_leads_out_of_a_commit_and_errors_name_the_origin() {
    let mut m = Machine::new();
    let outside = m.write("~/outside.toml", "");
    m.sh("mkdir ~/team; ln -s ~/outside.toml ~/team/link.toml; ln -s ~ ~/team/home").expect(0);
    let url = format!("file://{}", m.path("~/team").display());
    let files = [
        ("up.toml", "\nfiles.'~/a'.source = '../../../../../../outside.toml'"),
        ("absolute.toml", &format!("files.'~/a'.template = '{}'", outside.display())),
        ("linked.toml", "imports = ['./link.toml']"),
        ("folder.toml", "files.'~/a'.source = 'home'"),
        ("secret.toml", "secrets.KEY.file = 'key'"),
        ("missing.toml", "files.'~/a'.source = 'nothing'"),
        ("typo.toml", "\n\nrun.usr = 'a'"),
        ("cycle.toml", &format!("imports = [{}]", import(&url, "cycle.toml"))),
    ];
    commit(&m, "team", &files);
    for (path, words) in [
        ("up.toml", ["leads out of", "@main:up.toml:2"]),
        ("absolute.toml", ["leads out of", "@main:absolute.toml:1"]),
        ("linked.toml", ["leads out of", "@main:linked.toml:1"]),
        ("folder.toml", ["leads out of", "@main:folder.toml:1"]),
        ("link.toml", ["leads out of", "profile.toml:3"]),
        ("secret.toml", ["a secret cannot be read", "@main:secret.toml:1"]),
        ("missing.toml", ["no file at", "@main:nothing"]),
        ("typo.toml", ["did you mean `user`", "@main:typo.toml:3"]),
        ("cycle.toml", ["makes a cycle", "@main:cycle.toml:1"]),
        ("absent.toml", ["no profile at", "@main:absent.toml"]),
    ] {
        m.profile(&format!("imports = [\n  'auto',\n  {},\n]", import(&url, path)));
        refuses(&m, &[], &words);
    }
    // git must fail, and not ask for a password.
    let closed = http::serve(|_, out| http::respond(out, "401 Unauthorized\r\nWWW-Authenticate: Basic", ""));
    for (entry, words) in [
        (format!("'{url}'"), "imports = [{ git"),
        ("'git@example.com:team/profiles.git'".into(), "imports = [{ git"),
        (format!("{{ git = '{url}', rev = 'nope' }}"), "no branch or tag `nope`"),
        (format!("{{ git = '{url}', rev = '{}' }}", "a".repeat(40)), "has no commit aaaa"),
        (format!("{{ git = '{url}', ref = 'main' }}"), "did you mean `rev`"),
        (format!("{{ git = '{closed}/team.git' }}"), "prompts disabled"),
        ("{ git = 'https://me:hunter2-dummy@example.com/a' }".into(), "cannot hold a password"),
    ] {
        m.profile(&format!("imports = [{entry}]"));
        refuses(&m, &[], &[words, "profile.toml:1"]);
    }
    if nix::unistd::geteuid().is_root() {
        m.profile(&format!("imports = [{}]", import(&url, "typo.toml")));
        std::fs::set_permissions(m.path("~/.local"), PermissionsExt::from_mode(0o777)).unwrap();
        refuses(&m, &[], &["another user could change it"]);
    }
}

#[test]
fn a_nested_import_keeps_the_commit_that_its_importer_pinned() {
    let mut m = Machine::new();
    let inner = commit(&m, "inner", &[("preflight.toml", "files.'~/note'.content = 'one'")]);
    let publish = |m: &Machine, name: &str| {
        let path = m.write(format!("~/{name}/base.toml"), format!("imports = [{{ git = '{inner}' }}]"));
        run(m, &["lock", "-p", path.to_str().unwrap(), "--update"]).expect(0);
        commit(m, name, &[])
    };
    let advance =
        |m: &Machine, text| commit(m, "inner", &[("preflight.toml", &format!("files.'~/note'.content = '{text}'"))]);
    let applied = |m: &Machine, lock: &[&str]| {
        run(m, lock).expect(0);
        run(m, &["apply", "--locked"]).expect(0);
        m.read("~/note")
    };
    let a = publish(&m, "a");
    advance(&m, "two");
    m.profile(&format!("imports = [{}]", import(&a, "base.toml")));
    assert_eq!(applied(&m, &["lock", "--update"]), "one");
    publish(&m, "a");
    advance(&m, "three");
    assert_eq!(applied(&m, &["lock", "--update", &a]), "two");

    let b = publish(&m, "b");
    advance(&m, "four");
    m.profile(&format!("imports = [{}, {}]", import(&a, "base.toml"), import(&b, "base.toml")));
    assert_eq!(applied(&m, &["lock"]), "two");
    m.sh("rm ~/preflight.lock").expect(0);
    refuses(&m, &["lock"], &["a@main:base.toml:1", "b@main:base.toml:1", "lock --update"]);
    assert_eq!(applied(&m, &["lock", "--update"]), "four");
}
