//! The real registries and agents, on two bare releases of Debian.

use std::{path::Path, process::Command, time::Duration};

use crate::{
    provision::fixtures::use_system,
    support::{Machine, Network, Ran, Sshd, binary, throwaway_with, tools},
};

const PROFILE: &str = "
    imports = ['vm']
    tools.npm = { '@google/gemini-cli' = 'latest', opencode-ai = 'latest' }
    tools.pypi.httpie = '3'
    git = { name = 'Dev', email = 'dev@example.com' }
    disposable = true";

const STORE: &str = "/home/dev/.local/share/preflight/v1";

#[test]
#[ignore = "needs root, sshd, the bare roots, and the network for the registries"]
fn one_lock_gives_two_debians_the_same_bytes_with_no_sudo_and_every_agent_passes_its_proof() {
    throwaway_with(Network::Kept, || {
        let mut m = Machine::new();
        use_system(&mut m);
        m.set("NPM_CONFIG_USERCONFIG", tools().join("bare/etc/npmrc"));
        m.profile(PROFILE);
        Ran::within(Duration::from_secs(600), m.command(binary()).arg("lock")).expect(0);
        let hosts = ["bare", "bare-other"].map(|image| Sshd::in_copy_of(&tools().join(image)));
        for host in &hosts {
            host.sh("! command -v sudo node git python3 && useradd -ms /bin/bash dev").expect(0);
        }
        is_ready_after_vm(&hosts[0], &m);
        std::thread::scope(|scope| {
            for mut apply in hosts.each_ref().map(|host| host.command(&m)) {
                apply.args(["apply", "--locked", "--only", "tool,env", "-H", "dev@vm"]);
                scope.spawn(move || Ran::within(Duration::from_secs(600), &mut apply).expect(0));
            }
        });
        assert_same_tools(&hosts[0].made(STORE), &hosts[1].made(STORE));
        hosts.iter().for_each(prove_offline);
    });
}

/// One apply of the built-in profile, with no lock. What it downloads serves the larger profile too.
fn is_ready_after_vm(host: &Sshd, m: &Machine) {
    let mut apply = host.command(m);
    apply.args(["apply", "-p", "vm", "--skip=provider,net", "-H", "dev@vm"]);
    Ran::within(Duration::from_secs(600), &mut apply).expect(0);
    host.sh("su - dev -c 'codex --version && claude --version && test -s $SSL_CERT_FILE'").expect(0);
}

/// Each tool and environment of the store `other` is in `one` too, with the same names, modes, links and bytes.
fn assert_same_tools(one: &Path, other: &Path) {
    let run = |dir: &Path, script: &str| {
        Ran::of(Command::new("sh").args(["-ec", script]).arg(other).current_dir(dir)).expect(0).stdout
    };
    let names = r#"names=$(cd "$0"; echo tools/* environments/*)"#;
    let listing = format!("{names}; find $names -printf '%p %m %l\\n' | sort");
    let [ours, theirs] = [one, other].map(|store| run(store, &listing));
    let differences = Vec::from_iter(ours.lines().zip(theirs.lines()).filter(|(ours, theirs)| ours != theirs).take(10));
    assert_eq!(differences, []);
    assert!(ours.len() == theirs.len() && ours.lines().count() > 10_000);
    run(one, &format!(r#"{names}; for name in $names; do diff -rq --no-dereference "$name" "$0/$name"; done"#));
}

fn prove_offline(host: &Sshd) {
    let keys =
        ["CODEX_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"].map(|name| format!("{name}=dummy"));
    let script = format!(
        "export {}; mkdir work; cd work; git init -q; http --version >&2 &&
         $(find ~/.cache/preflight -type f -perm -100) apply --offline --format json",
        keys.join(" ")
    );
    // The bare root has no `ip` with which to bring loopback up, and the rehearsal makes a network of its own.
    let ran = host.sh(&format!("unshare --net su - dev -c '{script}'")).expect(0);
    let passed =
        Vec::from_iter(ran.findings("rehearse.finish").into_iter().filter(|finding| finding["status"] == "pass"));
    assert_eq!(passed.len(), 4, "{}", ran.stdout);
}
