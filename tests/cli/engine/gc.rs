//! What `gc` does to the journal. Its work on the store is tested with the tools.

use serde_json::{Value, json};

use super::STATE;
use crate::support::{Machine, Ran, assert_same, binary, throwaway};

impl Machine {
    /// The host's part of the report.
    #[track_caller]
    pub fn gc(&self, words: &[&str]) -> Value {
        self.preflight(&[&["gc", "--format", "json"], words].concat()).expect(0).json()["hosts"][0].take()
    }

    fn generations(&self) -> Vec<u64> {
        let listed = self.preflight(&["generations", "--format", "json"]).expect(0).json();
        listed["hosts"][0]["generations"].as_array().unwrap().iter().map(|it| it["number"].as_u64().unwrap()).collect()
    }

    /// Saves the home under a name, for [`load`](Self::load).
    fn save(&self, name: &str) {
        self.sh(&format!("rm -rf $TMPDIR/{name}; cp -a $HOME $TMPDIR/{name}")).expect(0);
    }

    fn load(&self, name: &str) {
        self.sh(&format!("rm -rf $HOME; cp -a $TMPDIR/{name} $HOME")).expect(0);
    }
}

/// A machine on which `~/a` was "found", and has then been each number up to `last`.
fn with_generations(last: u32) -> Machine {
    let mut m = Machine::new();
    m.write("~/a", "found");
    for number in 1..=last {
        m.apply(&format!("files.'~/a'.content = '{number}'"));
    }
    m
}

#[test]
fn the_last_generations_and_the_way_to_0_stay_and_no_number_is_used_again() {
    let m = with_generations(12);
    let stamps = m.stamps();
    let listed = m.gc(&["--dry-run"]);
    assert_same(&stamps, &m.stamps(), "in a dry run");
    let done = m.gc(&[]);
    assert_eq!(done["removed"]["generations"], json!([1, 2]));
    assert_eq!((&listed["removed"], &listed["freed_bytes"]), (&done["removed"], &done["freed_bytes"]));
    assert_eq!(m.preflight(&["gc"]).expect(0).stdout, "There is nothing to remove.\n");

    let said = m.preflight(&["gc", "--keep", "2"]).expect(0).stdout;
    assert!(said.starts_with("Removed 8 generations and 16 blobs, and freed "), "{said}");
    assert!(m.preflight(&["generations"]).stdout.contains("up to 10: removed by gc"));
    m.preflight(&["rollback"]).expect(0);
    assert!(m.preflight(&["rollback"]).expect(2).stderr.contains("generation 10 has been removed by gc"));
    assert_eq!((m.read("~/a").as_str(), m.generations()), ("11", vec![11, 12, 13]));
    m.preflight(&["rollback", "0"]).expect(0);
    assert_eq!(m.read("~/a"), "found");
    m.preflight(&["gc", "--keep", "0"]).expect(2);
}

#[test]
fn a_dry_run_on_a_new_host_makes_nothing() {
    let m = Machine::new();
    m.gc(&["--dry-run"]);
    assert!(!m.path("~/.local").exists());
}

#[test]
fn a_dropped_declaration_and_the_profile_last_applied_keep_their_blobs() {
    let mut m = with_generations(3);
    let large = "x".repeat(5000);
    m.write("~/large", &large);
    // This apply changes nothing, so no generation names its content.
    m.apply(&format!("files.'~/a'.content = '3'\nfiles.'~/large'.content = '{large}'"));
    m.gc(&["--keep", "1"]);
    m.env.remove("PREFLIGHT_PROFILE");
    m.sh("rm ~/profile.toml ~/large").expect(0);
    m.declared(&["apply"]).expect(0);
    assert_eq!(m.read("~/large"), large);
    m.gc(&["--keep", "1"]);
    m.apply("");
    assert_eq!(m.read("~/a"), "found");
}

#[test]
fn the_profile_last_applied_keeps_the_file_of_its_package() {
    let mut m = with_generations(2);
    m.write("~/tool.deb", "x".repeat(5000));
    m.apply("packages.deb.tool.source = 'tool.deb'");
    m.gc(&["--keep", "1"]);
    assert!(m.sh(&format!("cat {STATE}/blobs/*")).expect(0).stdout.contains(&m.read("~/tool.deb")));
}

#[test]
fn nothing_is_folded_over_a_damaged_generation_until_it_is_deleted() {
    let m = with_generations(5);
    let record = m.read(format!("{STATE}/generations/3.json"));
    let damaged = m.write(format!("{STATE}/generations/3.json"), "{");
    let done = m.gc(&["--keep", "1"]);
    assert_eq!((&done["removed"]["generations"], &done["removed"]["blobs"]), (&json!([1, 2]), &json!([])));
    assert!(done["notes"].to_string().contains("Generation 3 is damaged"), "{done}");
    m.save("damaged");
    m.write(&damaged, record);
    m.preflight(&["rollback", "0"]).expect(0);
    assert_eq!(m.read("~/a"), "found");

    m.load("damaged");
    std::fs::remove_file(damaged).unwrap();
    assert_eq!(m.gc(&["--keep", "1"])["removed"]["generations"], json!([4]));
    assert!(m.preflight(&["rollback", "0"]).expect(2).stderr.contains("generation 3 is missing"));
    assert_eq!(m.read("~/a"), "5");
}

#[test]
fn a_rollback_that_was_cut_short_keeps_its_target() {
    let m = with_generations(4);
    m.preflight(&["rollback", "2"]).expect(0);
    m.sh(&format!("cd {STATE}/generations; mv 5.json 5.pending; printf 4 > ~/a")).expect(0);
    assert_eq!(m.gc(&["--keep", "1"])["removed"]["generations"], json!([1]));
    m.preflight(&["rollback"]).expect(0);
    assert_eq!(m.read("~/a"), "2");
}

/// Applies a random profile, rolls back, or changes something by hand.
fn step(m: &mut Machine, random: &mut fastrand::Rng) {
    let value = random.u8(..3);
    match random.u8(..9) {
        0 => drop(m.preflight(&["rollback"])),
        1 => drop(m.write(["~/a", "~/d/b"][random.usize(..2)], value.to_string())),
        2 => drop(m.sh(&format!("echo '# {value}' >> ~/.codex/config.toml"))),
        _ => {
            let mut lines = vec![
                format!("files.'~/a'.content = '{value}'"),
                format!("files.'~/d/b' = {{ content = '{}', mode = '06{}0' }}", random.u8(..3), random.u8(..2) * 4),
                format!("codex.model = 'm{}'", random.u8(..3)),
                format!("env.V{} = '{value}'", random.u8(..2)),
                format!("commands.c = {{ check = 'test -e ~/c{value}', fix = 'touch ~/c{value}' }}"),
            ];
            lines.retain(|_| random.u8(..4) > 0);
            m.profile(&lines.join("\n"));
            assert!(m.declared(&["apply"]).status < 2);
        }
    }
}

#[test]
fn every_rollback_after_gc_does_what_it_did_before() {
    for seed in 0..3 {
        let (mut random, mut m) = (fastrand::Rng::with_seed(seed), Machine::new());
        m.codex("model = 'found' # mine\n");
        m.write("~/a", "found");
        for _ in 0..2 {
            (0..8).for_each(|_| step(&mut m, &mut random));
            m.save("whole");
            assert_ne!(m.gc(&["--keep", "2"])["removed"]["generations"], json!([]), "seed {seed}");
            m.save("pruned");
            for target in m.generations().into_iter().chain([0]) {
                let [before, after] = ["whole", "pruned"].map(|name| {
                    m.load(name);
                    let report = m.preflight(&["rollback", &target.to_string(), "--format", "json"]).expect(0).json();
                    let host = &report["hosts"][0];
                    let notes = host["notes"].as_array().into_iter().flatten();
                    let not_undone: Vec<_> =
                        notes.filter(|note| note.to_string().contains("Not undone")).cloned().collect();
                    let applied = m.sh(&format!("cat {STATE}/applied.json")).stdout;
                    (m.picture(), (not_undone, applied, host["generation"].clone()))
                });
                assert_same(&before.0, &after.0, &format!("with seed {seed}, back to {target}"));
                assert_eq!(before.1, after.1, "with seed {seed}, back to {target}");
            }
            m.load("pruned");
        }
    }
}

#[test]
#[ignore = "needs root and strace"]
fn killed_at_each_step() {
    throwaway(|| {
        let mut m = with_generations(3);
        m.gc(&["--keep", "2"]);
        m.apply("files.'~/a'.content = '4'");
        m.save("start");
        for call in ["rename", "unlink"] {
            for nth in 1.. {
                m.load("start");
                let mut strace = m.command(which::which("strace").unwrap());
                strace.args(["-f", "-o", "/dev/null", &format!("-etrace=/^{call}")]);
                strace.arg(format!("-einject=/^{call}:signal=KILL:when={nth}"));
                let status = Ran::of(strace.arg(binary()).args(["gc", "--keep", "1"])).status;
                for (target, content) in [("0", "found"), ("4", "4")] {
                    m.preflight(&["rollback", target]).expect(0);
                    assert_eq!(m.read("~/a"), content, "killed at {call} {nth}");
                }
                m.gc(&["--keep", "1"]);
                assert_eq!(m.sh(&format!("ls -A {STATE}/generations")).stdout, "1-5.json\n6.json\n");
                if status == 0 {
                    assert!(nth > 1, "no {call} was made");
                    break;
                }
            }
        }
    });
}
