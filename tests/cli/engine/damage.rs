//! A damaged record blocks only the rollback that needs it, and root believes no record that another could write.

use std::path::PathBuf;

use super::STATE;
use crate::support::{Machine, sha256, throwaway};

/// Three applies. The last changes nothing, so only `applied.json` knows of its profile.
fn with_history() -> Machine {
    let m = Machine::new();
    m.write("~/a", "found");
    for (name, content) in [("one", "1"), ("two", "2"), ("three", "2")] {
        m.write(format!("{name}.toml"), format!("files.'~/a'.content = '{content}'"));
        m.declared(&["apply", "-p", &format!("./{name}.toml")]).expect(0);
    }
    m
}

fn records(m: &Machine) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(m.path(STATE)).into_iter().map(|entry| entry.unwrap());
    let files = entries.filter(|entry| entry.file_type().is_file());
    files.map(|entry| entry.path().strip_prefix(m.path(STATE)).unwrap().into()).collect()
}

#[test]
fn whichever_record_is_damaged_the_right_profile_is_checked_and_a_new_apply_can_be_undone() {
    for index in 0..records(&with_history()).len() {
        let m = with_history();
        let mut names = records(&m);
        names.sort();
        let name = names[index].display();
        m.write(format!("{STATE}/{name}"), ["", "{\"schema\": 1}", "\0\0\0"][index % 3]);

        assert_eq!(m.declared(&["check"]).expect(0).json()["profile"]["name"], "three", "{name}");
        m.preflight(&["generations"]).expect(0);
        m.write("four.toml", "files.'~/a'.content = '4'");
        m.declared(&["apply", "-p", "./four.toml"]).expect(0);
        m.preflight(&["rollback"]).expect(0);
        assert_eq!(m.read("~/a"), "2", "{name}");
        let check = m.declared(&["check"]);
        match check.status {
            0 => assert_eq!(check.json()["profile"]["name"], "two", "{name}"),
            _ => assert!(check.expect(2).stderr.contains("with -p"), "{name}"),
        }
    }
}

#[test]
fn a_rollback_through_a_damaged_generation_changes_nothing_and_names_a_way_out() {
    let m = with_history();
    m.write(format!("{STATE}/generations/1.json"), "");
    assert!(m.preflight(&["rollback", "0"]).expect(2).stderr.contains("`preflight rollback 1`"));
    assert_eq!(m.read("~/a"), "2");
    let listed = m.preflight(&["generations", "--format", "json"]).expect(0).json();
    assert!(listed["hosts"][0]["generations"][0]["damaged"].is_string());
    m.preflight(&["rollback", "1"]).expect(0);
    assert_eq!(m.read("~/a"), "1");
    m.declared(&["check"]).expect(2);
}

#[test]
fn a_damaged_copy_is_mended_when_the_same_content_is_replaced_again() {
    let mut m = Machine::new();
    m.write("~/a", "found");
    m.apply("files.'~/a'.content = 'ours'");
    m.write(format!("{STATE}/blobs/{}", sha256(b"found")), "other");
    m.preflight(&["rollback"]).expect(2);
    m.write("~/a", "found");
    m.declared(&["apply"]).expect(0);
    m.preflight(&["rollback"]).expect(0);
    assert_eq!(m.read("~/a"), "found");
}

#[test]
fn a_file_whose_declared_content_is_lost_is_unknown() {
    let m = Machine::new();
    let content = "x".repeat(10_000);
    m.write("tool", &content);
    m.write("p.toml", "files.'~/tool'.source = 'tool'");
    m.declared(&["apply", "-p", "./p.toml"]).expect(0);
    m.write(format!("{STATE}/blobs/{}", sha256(content.as_bytes())), "");
    m.declared(&["check"]).expect(0);
    m.sh("rm tool").expect(0);
    assert_eq!(m.declared(&["check"]).expect(1).status_of("file"), "unknown");
}

#[test]
#[ignore = "needs root"]
fn root_takes_no_record_that_another_user_owns_or_may_write() {
    throwaway(|| {
        for exposure in ["chown nobody", "chmod g+w", "chmod o+w"] {
            for (path, commands) in [
                ("", &["check", "apply", "rollback", "generations"][..]),
                ("applied.json", &["check", "apply"]),
                ("generations", &["apply", "rollback"]),
                ("generations/2.json", &["apply", "rollback"]),
            ] {
                let m = with_history();
                m.write("~/a", "drifted");
                m.as_administrator(&format!("{exposure} {STATE}/{path}"));
                for command in commands {
                    let ran = m.declared(&[command]).expect(2);
                    assert!(ran.stderr.contains("root takes no state"), "{exposure} {path}: {ran:?}");
                }
                assert_eq!(m.read("~/a"), "drifted");
            }
        }
    });
}
