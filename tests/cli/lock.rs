//! `lock`, and what `apply` and `check` make of it.

use serde_json::Value;

use crate::{
    provision::fixtures::{Mirror, Origin, Registry},
    support::{Machine, assert_same, throwaway},
};

fn pins(machine: &Machine) -> Value {
    serde_json::from_str::<Value>(&machine.read("~/preflight.lock")).unwrap()["profiles"]["profile"].take()
}

#[test]
fn a_commit_stays_pinned_until_it_is_updated() {
    let mut machine = Machine::new();
    let origin = Origin::new(&machine);
    machine.profile(&origin.declared("rev = 'main'"));
    assert_eq!(machine.provision("lock").expect(0).changed(), 1);
    let third = origin.commit(&machine, "3");
    let locked = machine.stamps();
    assert_eq!(machine.provision("lock --offline").expect(0).changed(), 0);
    assert_same(&locked, &machine.stamps(), "in a second lock");
    machine.provision("apply --locked").expect(0);
    assert_eq!(machine.sh("cd ~/repo; cat file; git branch --show-current").stdout, "2\nmain\n");

    machine.write("~/repo/file", "mine");
    machine.provision("apply --locked").expect(0).has("repo", "warn", "not committed");
    machine.sh("cd ~/repo; grep mine file; git checkout -q file; git pull -q").expect(0);
    machine.provision("check").expect(1).has("repo", "fail", "the lock pins");
    machine.provision("apply").expect(0);
    machine.sh("git -C ~/repo commit -qm mine --allow-empty").expect(0);
    machine.provision("apply --disposable").expect(0).has("repo", "warn", "left alone");
    machine.provision("apply --locked").expect(1);

    machine.provision("lock --update nothing").expect(2);
    machine.provision("lock --update ~/repo").expect(0);
    assert_eq!(pins(&machine)["repos"]["~/repo"]["commit"], third);
}

#[test]
fn a_missing_or_stale_lock_is_refused_before_any_change_and_otherwise_reported() {
    let mut machine = Machine::new();
    let origin = Origin::new(&machine);
    let refused = |machine: &Machine| {
        let before = machine.picture();
        assert!(machine.provision("apply --locked").expect(2).stderr.contains("preflight lock"));
        assert_same(&before, &machine.picture(), "under --locked");
    };
    machine.profile(&origin.declared("rev = 'v1'"));
    refused(&machine);
    machine.provision("lock").expect(0);
    assert_eq!(
        pins(&machine)["repos"]["~/repo"]["commit"],
        machine.sh("git -C ~/origin rev-parse main~").stdout.trim()
    );
    machine.profile(&origin.declared("rev = 'main'"));
    refused(&machine);
    machine.provision("apply").expect(0).has("package", "warn", "~/repo");
    assert_eq!(machine.read("~/repo/file"), "2\n");
}

#[test]
fn profiles_share_a_lock_and_the_last_applied_keeps_its_pins() {
    let mut machine = Machine::new();
    let origin = Origin::new(&machine);
    machine.profile(&origin.declared(""));
    let other = machine.write("~/other.toml", origin.declared("rev = 'v1'"));
    machine.provision("lock").expect(0);
    let first = pins(&machine);
    machine.provision(&format!("lock -p {}", other.display())).expect(0);
    assert_eq!(pins(&machine), first);

    machine.write("~/preflight.lock", format!("\u{feff}{}", machine.read("~/preflight.lock").replace('\n', "\r\n")));
    machine.provision("apply --locked").expect(0);
    machine.env.remove("PREFLIGHT_PROFILE");
    origin.commit(&machine, "3");
    machine.sh("rm ~/preflight.lock; git -C ~/repo pull -q").expect(0);
    assert_eq!(machine.provision("check").expect(1).json()["profile"]["source_changed"], true);
}

#[test]
fn parallel_locks_keep_every_pin_and_leave_no_other_file() {
    let machine = Machine::new();
    let origin = Origin::new(&machine);
    for number in 0..8 {
        machine.write(format!("{number}.toml"), origin.declared(""));
    }
    for _ in 0..10 {
        std::thread::scope(|scope| {
            for number in 0..8 {
                let machine = &machine;
                scope.spawn(move || machine.preflight(&["lock", "-p", &format!("./{number}.toml")]).expect(0));
            }
        });
        let lock: Value = serde_json::from_str(&machine.read("preflight.lock")).unwrap();
        assert_eq!(lock["profiles"].as_object().unwrap().len(), 8);
        std::fs::remove_file(machine.path("preflight.lock")).unwrap();
        assert_eq!(std::fs::read_dir(machine.path("")).unwrap().count(), 8);
    }
}

#[test]
fn a_damaged_lock_is_named_and_kept() {
    let mut machine = Machine::new();
    machine.profile("packages.apt = ['jq']");
    let with = |pins: &str| format!(r#"{{"schema": 1, "profiles": {{"profile": {pins}}}}}"#);
    for (text, cause) in [
        ("{\n<<<<<<< ours".into(), "line 2"),
        (r#"{"schema": 99}"#.into(), "newer"),
        (with(r#"{"repos": {"/a": {"url": "/b", "commit": "--force"}}}"#), "--force"),
        (
            with(
                r#"{"apt": {"x": {"time": "2026-01-01T00:00:00Z", "declared": [], "versions": {"jq": "1\nPin: *"}}}}"#,
            ),
            "jq",
        ),
    ] {
        machine.write("~/preflight.lock", &text);
        for command in ["apply", "lock"] {
            let refusal = machine.provision(command).expect(2).stderr;
            assert!(refusal.contains("preflight.lock") && refusal.contains(cause), "{refusal}");
        }
        assert_eq!(machine.read("~/preflight.lock"), text);
    }
}

fn release(mirror: &Mirror, versions: &[&str]) {
    let of_lib: Vec<_> = versions.iter().map(|version| format!("{version}.0")).collect();
    let packages = versions.iter().zip(&of_lib);
    let packages = packages.flat_map(|(tool, lib)| [("pf-tool", *tool, "Depends: pf-lib"), ("pf-lib", lib, "")]);
    mirror.publish(&packages.collect::<Vec<_>>());
}

fn installed(machine: &Machine) -> String {
    machine.sh("echo $(pf-tool) $(pf-lib)").stdout.trim().into()
}

#[test]
#[ignore = "needs root"]
fn apt_installs_what_is_pinned_and_mends_drift() {
    throwaway(|| {
        let mut machine = Machine::new();
        let mirror = Mirror::new(&mut machine);
        release(&mirror, &["1"]);
        machine.profile("packages.apt = ['pf-tool']");
        machine.provision("lock").expect(0);
        machine.sh("test -z \"$(ls /var/lib/apt/lists)\"").expect(0);
        release(&mirror, &["1", "2"]);
        machine.provision("apply --locked").expect(0);
        assert_eq!(installed(&machine), "1 1.0");

        machine.sh("apt-get install -y pf-tool pf-lib; apt-mark auto pf-lib").expect(0);
        machine.provision("check").expect(1).has("package", "fail", "version 2");
        machine.provision("apply").expect(0).has("package", "warn", "pf-lib (2.0, not 1.0)");
        assert_eq!(installed(&machine), "1 2.0");
        machine.provision("apply --locked").expect(0);
        assert_eq!(installed(&machine) + &machine.sh("apt-mark showauto pf-lib").stdout, "1 1.0pf-lib\n");

        let versions =
            |machine: &Machine| pins(machine)["apt"].as_object().unwrap().values().next().unwrap()["versions"].clone();
        machine.profile("packages.apt = ['pf-tool', 'pf-lib']");
        machine.provision("lock").expect(0);
        assert_eq!(versions(&machine), serde_json::json!({"pf-lib": "1.0", "pf-tool": "1"}));
        machine.provision("lock --update").expect(0);
        assert_eq!(versions(&machine), serde_json::json!({"pf-lib": "2.0", "pf-tool": "2"}));
        machine.write("/etc/os-release", "ID=other\nVERSION_ID=\"9\"");
        assert!(machine.provision("check --locked").expect(2).stderr.contains("other-9-"));
    });
}

#[test]
#[ignore = "needs root"]
fn the_parts_of_one_source_move_together() {
    throwaway(|| {
        let mut machine = Machine::new();
        let mirror = Mirror::new(&mut machine);
        let needs = ["1", "2"].map(|version| (version, format!("Source: pf\nDepends: pf-lib (= {version})")));
        let all = needs.iter().flat_map(|(version, needs)| {
            [("pf-tool", *version, needs.as_str()), ("pf-dev", version, needs), ("pf-lib", version, "Source: pf")]
        });
        let all: Vec<_> = all.collect();
        mirror.publish(&all[..3]);
        machine.profile("packages.apt = ['pf-tool']");
        machine.provision("lock").expect(0);
        mirror.publish(&all);
        // The lock knows nothing of pf-dev, and pf-tool is first missing and then too new.
        for newer in ["pf-dev", "pf-dev pf-tool"] {
            machine.sh(&format!("apt-get update; apt-get install -y {newer}")).expect(0);
            machine.provision("apply").expect(0).has("package", "pass", "");
            assert_eq!(
                machine.sh("echo $(pf-tool; pf-lib; pf-dev; apt-mark showauto pf-lib)").stdout,
                "1 1 1 pf-lib\n"
            );
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_dropped_version_is_refused_or_reported_or_taken_from_a_snapshot() {
    throwaway(|| {
        let mut machine = Machine::new();
        let mirror = Mirror::new(&mut machine);
        release(&mirror, &["1"]);
        machine.profile("packages.apt = ['pf-tool']");
        machine.provision("lock").expect(0);
        release(&mirror, &["2"]);
        machine.provision("apply --locked").expect(1).has("package", "fail", "pf-tool 1");
        assert_eq!(installed(&machine), "");

        machine.provision("apply").expect(0).has("package", "warn", "not 1");
        assert_eq!(installed(&machine), "2 2.0");
        assert_eq!(machine.provision("apply --disposable").expect(0).changed(), 0);
        machine.provision("check --locked").expect(1);

        let time = pins(&machine)["apt"].as_object().unwrap().values().next().unwrap()["time"].clone();
        release(&Mirror::at(&format!("/srv/snapshot/{}", time.as_str().unwrap().replace(['-', ':'], ""))), &["1"]);
        machine.profile("[packages]\napt = ['pf-tool']\nsnapshot = ['deb [trusted=yes] file:/srv/snapshot/{time} ./']");
        machine.provision("apply --locked").expect(0);
        assert_eq!(installed(&machine), "1 1.0");
        // grep exits 1 for no match, and 2 for an error.
        machine.sh("grep -r /srv/snapshot /etc/apt").expect(1);
        assert!(!machine.sh("ls /var/lib/apt/lists").expect(0).stdout.contains("snapshot"));
    });
}

#[test]
#[ignore = "needs root and npm"]
fn npm_installs_the_pinned_archive_and_no_other() {
    throwaway(|| {
        let mut machine = Machine::new();
        let registry = Registry::new(&mut machine);
        registry.publish("@pf/tool", "1.0.0", "");
        machine.env.remove("NPM_CONFIG_REGISTRY");
        let address = registry.address();
        machine.profile(&format!("packages.npm.'@pf/tool' = 'latest'\nenv.NPM_CONFIG_REGISTRY = '{address}'"));
        machine.provision("lock").expect(0);
        registry.publish("@pf/tool", "1.1.0", "touch /srv/built");
        machine.provision("apply --locked").expect(0);
        assert_eq!(machine.sh("tool").stdout, "1.0.0\n");

        machine.provision("lock --update @pf/tool").expect(0);
        machine.provision("check").expect(1).has("package", "fail", "1.1.0");
        registry.publish("@pf/tool", "1.1.0", "touch /srv/swapped");
        machine.provision("apply").expect(1).has("package", "fail", "integrity");
        assert_eq!(machine.sh("test ! -e /srv/swapped; tool").stdout, "1.0.0\n");
        registry.publish("@pf/tool", "1.1.0", "touch /srv/built");
        machine.provision("apply").expect(0);
        assert_eq!(machine.sh("test -e /srv/built; tool").stdout, "1.1.0\n");
    });
}
