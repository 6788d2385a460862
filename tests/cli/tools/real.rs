//! The real registries and agents, on two bare releases of Debian.

use std::time::Duration;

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

/// A line for each file and link of the tools: its mode, and its hash or target.
const LISTING: &str = "cd /home/dev/.local/share/preflight/v1
                       find tools environments -printf '%p %m %l\\n' | sort
                       find tools environments -type f -print0 | sort -z | xargs -0 sha256sum";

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
        let commands = hosts.each_ref().map(|host| (host, host.command(&m)));
        let [one, other] = std::thread::scope(|scope| {
            let threads = commands.map(|(host, mut apply)| {
                scope.spawn(move || {
                    host.sh("! command -v sudo node git python3 && useradd -ms /bin/bash dev").expect(0);
                    apply.args(["apply", "--locked", "--only", "tool,env", "-H", "dev@vm"]);
                    Ran::within(Duration::from_secs(600), &mut apply).expect(0);
                    host.sh(LISTING).expect(0).stdout
                })
            });
            threads.map(|thread| thread.join().unwrap())
        });
        let differences = Vec::from_iter(one.lines().zip(other.lines()).filter(|(one, other)| one != other).take(10));
        assert_eq!(differences, []);
        assert!(one.len() == other.len() && one.lines().count() > 10_000);
        hosts.iter().for_each(prove_offline);
    });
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
