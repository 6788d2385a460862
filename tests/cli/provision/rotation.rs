//! A `secret` file whose source, or whose copy on the host, changes.

use serde_json::Value;

use crate::support::{Machine, assert_same};

const RECORD: &str = "~/.local/state/preflight/delivered.json";

fn machine() -> Machine {
    let mut machine = Machine::new();
    machine.profile("files.'~/auth.json'.secret.env = 'LOGIN'");
    machine.set("LOGIN", "unguessable one");
    machine
}

#[test]
fn a_rotated_source_arrives_and_a_renewed_login_is_never_lost() {
    let mut machine = machine();
    machine.provision("apply").expect(0);
    machine.set("LOGIN", "unguessable two");
    let plan = machine.provision("plan").expect(1).has("file", "fail", "source has changed").stdout;
    assert!(plan.contains("a secret, not shown") && !plan.contains("unguessable"), "{plan}");
    machine.preflight(&["run", "--only=file", "--", "true"]).expect(0);
    assert_eq!(machine.provision("apply").expect(0).changed(), 1);
    assert_eq!(machine.sh("cd; cat auth.json*").stdout, "unguessable two");

    machine.write("~/auth.json", "unguessable, and renewed");
    let before = (machine.picture(), machine.read(RECORD));
    machine.provision("apply").expect(0).has("file", "pass", "");
    assert_same(&before.0, &machine.picture(), "with a renewed login");
    assert_eq!(before.1, machine.read(RECORD));

    machine.set("LOGIN", "unguessable three");
    let said = ["plan", "apply"].map(|command| machine.provision(command).stdout);
    assert!(said.iter().all(|it| it.contains("auth.json.preflight-old") && !it.contains("unguessable")), "{said:?}");
    assert_eq!(machine.read("~/auth.json"), "unguessable three");
    machine.preflight(&["rollback"]).expect(0);
    assert_eq!(machine.read("~/auth.json.preflight-old"), "unguessable, and renewed");
    assert_eq!(
        machine.sh("cd; grep -rl unguessable . | sort | while read -r f; do ls -l $f | cut -c-10; done").stdout,
        "-rw-------\n".repeat(2)
    );
}

#[test]
fn without_a_record_the_journal_decides_or_else_the_file_stays() {
    let mut machine = machine();
    machine.provision("apply").expect(0);
    machine.sh(&format!("rm {RECORD}")).expect(0);
    machine.write("~/auth.json", "renewed");
    machine.provision("apply").expect(0).has("file", "pass", "");
    machine.write("~/auth.json", "unguessable one");
    machine.set("LOGIN", "unguessable two");
    machine.provision("apply").expect(0);
    assert_eq!(machine.sh("cd; cat auth.json*").stdout, "unguessable two");

    machine.sh("rm -r ~/.local/state").expect(0);
    machine.write("~/auth.json", "by hand");
    for _ in 0..2 {
        assert_eq!(machine.provision("apply --disposable").expect(0).has("file", "warn", "left alone").changed(), 0);
    }
    machine.set("LOGIN", "unguessable three");
    machine.provision("apply").expect(0);
    assert_eq!(machine.sh("cd; cat auth.json auth.json.preflight-old").stdout, "unguessable threeby hand");
}

#[test]
fn a_source_that_is_only_saved_another_way_is_not_rotated() {
    let mut machine = machine();
    machine.set("LOGIN", "one\ntwo\n");
    machine.provision("apply").expect(0);
    for (held, has_record) in [("one\ntwo\n", true), ("renewed", true), ("renewed", false)] {
        machine.write("~/auth.json", held);
        for saved in ["one\r\ntwo\r\n", "\u{feff}one\ntwo", "one\ntwo\n\n"] {
            if !has_record {
                machine.sh(&format!("rm -f {RECORD}")).expect(0);
            }
            machine.set("LOGIN", saved);
            assert_eq!(machine.provision("apply").expect(0).has("file", "pass", "").changed(), 0, "{saved:?}");
        }
    }
}

#[test]
fn a_file_that_is_its_own_source_is_not_taken_for_delivered() {
    let mut machine = machine();
    machine.provision("apply").expect(0);
    machine.write("~/auth.json", "renewed");
    for source in ["file = '~/auth.json'", "env = 'LOGIN'"] {
        machine.profile(&format!("files.'~/auth.json'.secret.{source}"));
        machine.provision("apply").expect(0);
    }
    assert_eq!(machine.sh("cd; cat auth.json*").stdout, "renewed");
}

#[test]
fn the_sources_of_a_profile_from_another_machine_are_not_read() {
    let mut machine = Machine::new();
    machine.profile("files.'~/key'.secret.file = '~/source'\nsecrets.KEY.env = 'SOURCE'");
    let provide = |machine: &mut Machine, value: &str| {
        machine.write("~/source", value);
        machine.set("SOURCE", value);
    };
    provide(&mut machine, "far");
    machine.provision("apply --only=secret").expect(0);
    let user_data = machine.preflight(&["cloud-init"]).expect(0).stdout;
    let user_data: Value = serde_norway::from_str(&user_data).unwrap();
    let profile = machine.env.remove("PREFLIGHT_PROFILE").unwrap();
    let held = |machine: &Machine| {
        machine.provision("apply --only=secret").expect(0);
        machine.read("~/key") + &machine.read("~/.config/preflight/secrets/KEY")
    };
    let applied = "~/.local/state/preflight/applied.json";
    let mut record: Value = serde_json::from_str(&machine.read(applied)).unwrap();

    provide(&mut machine, "own");
    machine.write(applied, user_data["write_files"][1]["content"].as_str().unwrap());
    assert_eq!(held(&machine), "farfar");
    machine.sh("mv ~/key ~/away").expect(0);
    machine.provision("apply --only=secret").expect(1).has("file", "fail", "the machine that sent the profile");
    machine.sh("mv ~/away ~/key").expect(0);

    // An earlier release's record does not say where it came from, and the profile's file decides.
    let text = machine.read(&profile);
    let local = record.to_string();
    record.as_object_mut().unwrap().remove("sent").unwrap();
    machine.write(applied, record.to_string());
    std::fs::remove_file(&profile).unwrap();
    assert_eq!(held(&machine), "farfar");
    machine.write(&profile, text);
    assert_eq!(held(&machine), "ownown");

    std::fs::remove_file(&profile).unwrap();
    machine.write(applied, local);
    provide(&mut machine, "new");
    assert_eq!(held(&machine), "newnew");
}

#[test]
fn what_the_host_holds_is_masked_whatever_the_source_has() {
    let mut machine = machine();
    machine.profile(
        r#"files.'~/auth.json'.secret.env = 'LOGIN'
        secrets.STORED.env = 'LOGIN'
        commands.show.check = 'cd; echo shown; cat auth.json* .config/preflight/secrets/*; cut -d\" -f4 auth.json*; false'"#,
    );
    let hides = |machine: &Machine, command| {
        let ran = machine.provision(command).expect(1).has("command", "fail", "shown");
        assert!(!ran.stdout.contains("unguessable"), "{ran:?}");
    };
    hides(&machine, "apply --only=secret");
    machine.set("LOGIN", "");
    hides(&machine, "check");
    machine.write("~/auth.json", r#"{"access": "unguessable-0123456789"}"#);
    machine.set("LOGIN", "unguessable two");
    machine.set("STORED", "exported");
    for command in ["check", "apply --only=secret", "check"] {
        hides(&machine, command);
    }
}

#[test]
fn a_rotated_secret_goes_with_its_first_delivery() {
    for ending in ["rollback", "rollback 0", "drop", "renew"] {
        let mut machine = machine();
        machine.profile("files.'~/auth.json'.secret.env = 'LOGIN'\nsecrets.KEY.env = 'LOGIN'");
        machine.provision("apply --only=secret").expect(0);
        machine.set("LOGIN", "unguessable two");
        machine.provision("apply --only=secret").expect(0);
        let run =
            |machine: &Machine, words: &str| machine.preflight(&Vec::from_iter(words.split(' '))).expect(0).stdout;
        if ending != "rollback 0" {
            assert!(run(&machine, "rollback").contains("earlier value is never kept"));
        }
        match ending {
            "drop" => {
                machine.profile("");
                machine.provision("apply --only=secret").expect(0);
            }
            "renew" => {
                machine.write("~/auth.json", "unguessable, and renewed");
                assert!(run(&machine, "rollback").contains("auth.json has been changed since"));
            }
            _ => assert!(!run(&machine, ending).contains("Left alone")),
        }
        let left = machine.sh("cd; grep -rl unguessable .").stdout;
        assert_eq!(left, if ending == "renew" { "./auth.json\n" } else { "" }, "{ending}");
    }
}
