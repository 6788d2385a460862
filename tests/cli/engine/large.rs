//! Large sources are kept once, as blobs, and never inside a record.

use super::STATE;
use crate::support::Machine;

fn bytes(length: usize, seed: u8) -> Vec<u8> {
    (0..length).map(|at| (at as u8).wrapping_add(seed)).collect()
}

fn size_of_state(m: &Machine) -> u64 {
    let files = walkdir::WalkDir::new(m.path(STATE)).into_iter().map(|entry| entry.unwrap().metadata().unwrap());
    files.filter(|file| file.is_file()).map(|file| file.len()).sum()
}

#[test]
fn each_is_kept_once_and_serves_when_its_source_is_gone() {
    const SIZE: usize = 200_000;
    let m = Machine::new();
    for seed in 0..3 {
        m.write(format!("team/{seed}"), bytes(SIZE, seed));
    }
    let files = "[files]\n'~/a'.source = '0'\n'~/b'.source = '1'\n'~/c'.source = '2'\n'~/d'.source = '2'\n";
    for round in 0..3 {
        m.write("team/p.toml", format!("{files}'~/note'.content = '{round}'"));
        m.declared(&["apply", "-p", "team/p.toml"]).expect(0);
    }
    assert!(size_of_state(&m) < 4 * SIZE as u64, "{}", size_of_state(&m));

    m.sh("rm -r team ~/b").expect(0);
    m.declared(&["check"]).expect(1);
    m.declared(&["apply"]).expect(0);
    assert!(std::fs::read(m.path("~/b")).unwrap() == bytes(SIZE, 1));
    m.preflight(&["run", "--only", "file", "--", "true"]).expect(0);
}

#[test]
fn the_hash_is_what_the_first_release_gave() {
    let m = Machine::new();
    m.write("binary", bytes(10_000, 0));
    m.write("text", "a \"line\"\n".repeat(1000));
    let files = "'~/z/b'.source = 'binary'\n'~/z-t'.source = 'text'\n'~/small' = { content = 'x', mode = '0600' }";
    m.write("p.toml", format!("env.A = 'b'\n[files]\n{files}"));
    let hash = "295cf71ed3a2cddeb0d4cfe237978cda6b14898efb1b2c9ae04e1e2a0ccd2414";
    assert_eq!(m.declared(&["apply", "-p", "./p.toml"]).expect(0).json()["profile"]["hash"], hash);
    assert_eq!(m.declared(&["check"]).expect(0).json()["profile"]["hash"], hash);
}

#[test]
fn a_record_past_the_limit_on_other_files_opens_and_is_replaced() {
    let m = Machine::new();
    m.write("p.toml", "files.'~/a'.content = 'x'");
    m.declared(&["apply", "-p", "./p.toml"]).expect(0);
    let record = format!("{STATE}/applied.json");
    m.write(&record, m.read(&record) + &" ".repeat(65 << 20));
    m.sh(&format!("rm {STATE}/applied.spare.json")).expect(0);
    assert_eq!(m.declared(&["apply"]).expect(0).json()["profile"]["name"], "p");
    assert!(size_of_state(&m) < 1 << 20);
}
