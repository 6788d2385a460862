//! From a root with only sshd to ready, with the real mirrors, registry and agents.

use std::{process::Command, time::Duration};

use super::fixtures::{archive, serve, use_system};
use crate::support::{
    Machine, Network, Ran, Sshd, agents::SERVER, built_in_profiles, throwaway, throwaway_with, tools,
};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

/// These tests have the network for apt and npm alone, so the checks that would call a provider are left out.
const NO_PROVIDER: &str = "--skip=provider,net";

/// Stands in for Go, and builds a stand-in for Kitsoki.
const GO: &str = r##"#!/bin/sh
case "$1 $2" in
  "version -m") cat "$3" ;;
  "version ") echo go version go1.25.0 linux/amd64 ;;
  install*) { cat "$2"; echo "#" "vcs.revision=$(git rev-parse HEAD)"; } >"$GOBIN/kitsoki"; chmod +x "$GOBIN/kitsoki" ;;
esac"##;

/// The worked example, with local stand-ins for the two sources that are not package registries.
fn operator() -> Machine {
    let mut machine = Machine::new();
    use_system(&mut machine);
    machine.git_identity();
    machine.set("NPM_CONFIG_USERCONFIG", tools().join("bare/etc/npmrc"));
    machine.set("NODE_EXTRA_CA_CERTS", "/etc/ssl/certs/ca-certificates.crt");
    machine.set("SYNTHETIC_API_KEY", "dummy-worker-key");
    machine.write("~/.codex/auth.json", "{\"OPENAI_API_KEY\": \"dummy-codex-key\"}\n");
    machine.write("cmd/kitsoki", format!("#!/bin/sh\n{SERVER}\n"));
    machine
        .sh("git init -qb main; git add .; git commit -qm first; git bundle create -q /srv/origin HEAD main")
        .expect(0);
    let (url, sha256) = serve(archive(&[("go/bin/go", GO)]));
    machine.profile(&format!(
        "imports = ['{EXAMPLES}/kitsoki.toml']
         files.'/usr/local/go' = {{ url = '{url}', sha256 = '{sha256}' }}
         files.'/srv/origin'.source = '/srv/origin'
         repos.'/opt/bakeoff/repos/kitsoki'.url = '/srv/origin'"
    ));
    machine
}

#[test]
#[ignore = "needs root, sshd, the bare root, and the network for apt and npm"]
fn two_bare_machines_are_ready_after_one_apply_with_the_same_versions() {
    throwaway_with(Network::Kept, || {
        let (machine, hosts) = (operator(), [(); 2].map(|()| Sshd::in_copy_of(&tools().join("bare"))));
        hosts[0].sh("! command -v git && ! command -v node && ! command -v curl && ! command -v python3").expect(0);
        hosts[0].preflight(&machine, &["lock"]).expect(0);

        let provision = |host: &Sshd, mut apply: Command| {
            apply.args(["apply", "--locked", NO_PROVIDER, "--format", "json", "-H", "vm"]);
            let first = Ran::within(Duration::from_secs(850), &mut apply).expect(0);
            assert_eq!(["mcp.starts", "claude.root-sandbox"].map(|id| first.status_of(id)), ["pass"; 2]);
            host.sh("touch /run/applied").expect(0);
            assert_eq!(Ran::of(&mut apply).expect(0).changed(), 0);
            assert_eq!(
                host.sh("find /etc /opt /root /srv /usr /var ! -type d -cnewer /run/applied ! -path '/var/log/*'")
                    .stdout,
                ""
            );
            let set_up = "set -ex; grep 'tool_timeout_sec = 3600' .codex/config.toml; grep dummy .codex/auth.json
                          grep IS_SANDBOX .claude/settings.json; test $SYNTHETIC_API_KEY; git var GIT_AUTHOR_IDENT";
            host.sh(set_up).expect(0);
            host.sh("set -e; codex --version; claude --version; git -C $KITSOKI_ROOT rev-parse HEAD; dpkg-query -W")
                .expect(0)
                .stdout
        };
        let [one, other] = std::thread::scope(|scope| {
            let commands = hosts.each_ref().map(|host| (host, host.command(&machine)));
            commands
                .map(|(host, command)| scope.spawn(move || provision(host, command)))
                .map(|thread| thread.join().unwrap())
        });
        assert_eq!(one, other);
        let lock: serde_json::Value = serde_json::from_str(&machine.read("~/preflight.lock")).unwrap();
        let pins = &lock["profiles"]["profile"];
        for pin in pins["tools"].as_object().unwrap().values().next().unwrap()["npm"].as_object().unwrap().values() {
            assert!(one.contains(pin["version"].as_str().unwrap()), "{pin}");
        }
        for (name, version) in
            pins["apt"].as_object().unwrap().values().flat_map(|pins| pins["versions"].as_object().unwrap())
        {
            let is_pinned =
                |line: &str| line.split([':', '\t']).next() == Some(name) && line.ends_with(version.as_str().unwrap());
            assert!(one.lines().any(is_pinned) || !one.contains(&format!("\n{name}\t")), "{name}");
        }
    });
}

#[test]
#[ignore = "needs root and the real agents"]
fn every_other_built_in_profile_converges() {
    throwaway(|| {
        let machine = Machine::new();
        ["codex", "claude", "gemini", "opencode"].iter().for_each(|name| machine.real_agent("agents", name));
        machine.program("docker", "echo 'Cannot connect to the Docker daemon' >&2; exit 1");
        let profiles = built_in_profiles();
        let names = profiles.iter().map(String::as_str).filter(|name| *name != "vm");
        let words: Vec<_> =
            ["converge", "--offline", "--disposable", "--format", "json"].into_iter().chain(names).collect();
        let report = machine.preflight(&words).expect(0).json();
        assert_eq!(report["hosts"].as_array().unwrap().len(), profiles.len() - 1);
    });
}

#[test]
#[ignore = "needs actionlint"]
fn the_example_workflow_is_valid() {
    Ran::of(Command::new(tools().join("actionlint/bin/actionlint")).arg(format!("{EXAMPLES}/converge.yml"))).expect(0);
}
