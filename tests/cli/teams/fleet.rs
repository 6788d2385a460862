//! A profile and variables for each host.

use std::{fs, path::Path};

use super::{commit, import};
use crate::support::{Machine, Ran, Sshd, throwaway};

#[test]
#[ignore = "needs root and sshd"]
fn each_host_gets_its_own_profile_and_values() {
    throwaway(|| {
        let (sshd, m) = (Sshd::start(), Machine::new());
        m.as_administrator("for name in ann bob cat; do useradd -m -k /dev/null -p '*' -s /bin/sh $name; done");
        let run = |words: &[&str]| Ran::of(sshd.command(&m).arg("--only=file").args(words));
        let notes = || ["ann", "bob", "cat"].map(|name| fs::read_to_string(format!("/home/{name}/note")).unwrap());
        let url =
            commit(&m, "team", &[("base.toml", "interpolate = true\nfiles.'~/note'.content = '{{ role }} {{ n }}'")]);
        for role in ["web", "gpu"] {
            let text = format!("imports = [{}]\nvars.role = '{role}'", import(&url, "base.toml"));
            m.write(format!("ops/{role}/preflight.toml"), text);
        }
        m.write("ops/fleet", "ann@vm -p web/preflight.toml n=1\nbob@vm n=2 -p web/preflight.toml\ncat@vm n=3\n");
        let fleet = ["--hosts", "ops/fleet", "-p", "ops/gpu/preflight.toml"];

        assert!(run(&["lock", "--hosts", "ops/fleet"]).expect(2).stderr.contains("needs a profile for cat@vm"));
        assert!(run(&[&["lock"], &fleet[..]].concat()).expect(0).stdout.contains("2 of 2 profiles locked"));
        run(&[&["apply", "--locked"], &fleet[..]].concat()).expect(0);
        assert_eq!(notes(), ["web 1", "web 2", "gpu 3"]);
        assert!(!Path::new("/home/ann/.local/state/preflight/imports").exists());
        let report = run(&fleet).expect(0).stdout;
        let named = ["profile ops/web/preflight.toml", "profile ops/gpu/preflight.toml"];
        assert!(named.iter().all(|heading| report.contains(heading)), "{report}");

        // No host is touched while one of them lacks a value.
        m.write("ops/fleet", "ann@vm n=7\nbob@vm other=1\n");
        let stderr = run(&[&["apply"], &fleet[..]].concat()).expect(2).stderr;
        assert!(stderr.contains("for bob@vm") && stderr.contains("@main:base.toml:2"), "{stderr}");
        assert_eq!(notes()[0], "web 1");
        run(&["apply", "--hosts", "ops/fleet"]).expect(0);
        assert_eq!(notes(), ["web 7", "web 2", "gpu 3"]);
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn a_hosts_variable_that_is_not_used_is_reported_only_if_it_looks_misspelt() {
    throwaway(|| {
        let (sshd, mut m) = (Sshd::start(), Machine::new());
        m.profile("interpolate = true\nvars.model = 'a'\nenv.MODEL = '{{ model }}'");
        m.write("fleet", "vm modle=b zip=1\n");
        let ran = Ran::of(sshd.command(&m).args(["--only=file", "--hosts=fleet"])).expect(0);
        assert!(ran.stdout.contains("Did you mean `model`?") && !ran.stdout.contains("zip"), "{ran:?}");
    });
}
