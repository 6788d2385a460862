//! A `secret` file whose source, or whose copy on the host, changes.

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
