//! `preflight cloud-init`

use std::{fs, path::Path, process::Command};

use crate::support::{Machine, Ran, binary, built_in_profiles, throwaway, tools};

const URL: &str = "http://127.0.0.1:8000/preflight";

fn boot(machine: &Machine, flags: &[&str]) -> Ran {
    let printed = machine.preflight(&[&["cloud-init", "--only", "file,secret"], flags].concat()).expect(0);
    let mut python = Command::new("/usr/bin/python3");
    python.env("PYTHONPATH", tools().join("cloud-init/usr/lib/python3/dist-packages"));
    python.args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/cloud_init/boot.py")]);
    Ran::of(python.arg(machine.write("user-data", printed.stdout)).arg(binary().parent().unwrap()))
}

#[test]
#[ignore = "needs root and cloud-init"]
fn a_new_machine_provisions_itself() {
    throwaway(|| {
        let (mut machine, installed) = (Machine::new(), Path::new("/usr/local/bin/preflight"));
        let _ = fs::remove_file(installed);
        machine.write("~/note.j2", "{{ word }}\n");
        machine.profile("files.'~/note' = { template = 'note.j2' }");
        assert!(boot(&machine, &["--var=word=x"]).expect(2).stderr.contains("this image has no preflight"));

        let wrong = boot(&machine, &["--var=word=x", "--url", URL, "--sha256", &"0".repeat(64)]).expect(2);
        assert!(wrong.stderr.contains("does not have the SHA-256"), "{wrong:?}");
        assert!(!installed.exists() && !Path::new("/usr/local/bin/.preflight.new").exists());

        let word = "it's $(id) \"é\": #\u{85}\u{2028}\u{7f} no";
        boot(&machine, &[&format!("--var=word={word}"), "--url", URL]).expect(0);
        assert_eq!(fs::read_to_string("/root/note").unwrap(), format!("{word}\n"));
        Ran::of(Command::new(installed).args(["--only", "file"])).expect(0);

        // A profile that has to be compressed, on an image that has preflight. Its secret stays behind.
        let large = machine.write("~/large", [&b"\xff"[..], &b"line\n".repeat(20_000)].concat());
        machine.profile("files.'~/large' = { source = 'large' }\nsecrets.KEY = { env = 'SOURCE' }");
        machine.set("SOURCE", "correct horse battery");
        assert!(boot(&machine, &[]).expect(1).stdout.contains("FAIL  secret  KEY"));
        assert!(machine.read("user-data").len() < 16 << 10);
        assert_eq!(fs::read("/root/large").unwrap(), fs::read(large).unwrap());
    });
}

#[test]
fn a_secret_is_named_and_left_out() {
    let mut machine = Machine::new();
    machine.profile("secrets.API_KEY = { env = 'worker_key' }\nmcp.w = { command = 'w', secrets = ['API_KEY'] }");
    machine.set("worker_key", "correct horse battery");
    let ran = machine.preflight(&["cloud-init"]).expect(0);
    assert!(ran.stdout.starts_with("#cloud-config\n") && !ran.stdout.contains("horse"));
    assert!(ran.stderr.contains("lack API_KEY"), "{ran:?}");
}

#[test]
fn whatever_else_holds_a_secret_is_refused() {
    let mut machine = Machine::new();
    machine.set("SOURCE", "h0rse battery");
    machine.write("~/auth.json", r#"{"tokens": {"refresh_token": "h0rse-a1b2c3d4"}}"#);
    machine.write("~/blob", b"\xff password=h0rse-a1b2c3d4");
    for (profile, flag, key) in [
        ("files.'~/login' = { source = 'auth.json' }", "-v", r#"files."~/login".content"#),
        ("files.'~/blob' = { source = 'blob' }", "-v", r#"files."~/blob".content"#),
        ("env.MY_TOKEN = 'h0rse-a1b2c3d4'", "-v", "env.MY_TOKEN"),
        ("env.A = 'h0rse battery'\nsecrets.B = { env = 'SOURCE' }", "-v", "env.A"),
        ("mcp.w = { command = 'w', args = ['--api-key', 'h0rse-a1b2c3d4'] }", "-v", "mcp.w.args"),
        ("", "--var=api_key=h0rse-a1b2c3d4", "vars.api_key"),
        ("", "--url=https://me:h0rse@example.com/preflight", "--url"),
    ] {
        machine.profile(profile);
        let ran = machine.preflight(&["cloud-init", flag]).expect(2);
        assert!(ran.stderr.contains(&format!("{key} seems to hold")), "{ran:?}");
        assert!(ran.stdout.is_empty() && !ran.stderr.contains("h0rse"));
        machine.preflight(&["cloud-init", flag, &format!("--not-secret={key}")]).expect(0);
    }
}

#[test]
fn every_built_in_profile_fits_and_holds_no_secret() {
    for name in &built_in_profiles() {
        assert!(Machine::new().preflight(&["cloud-init", "-p", name]).expect(0).stdout.len() < 16 << 10);
    }
}
