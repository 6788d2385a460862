//! The run's user plants links, swaps folders and sets variables at random, and root runs every command.

use fastrand::Rng;

use super::machine;
use crate::{
    provision::fixtures::{Origin, Registry, archive, serve},
    support::{Machine, Ran, binary, throwaway},
};

const CASES: u64 = 24;

/// It is in what only root may read.
const PRIVATE: &str = "ROOT-ONLY";

/// What root reads or writes in the user's home, in their workspace, in a folder open to all, and in a sticky one.
const PLACES: &str = "~/.bashrc ~/.profile ~/.gitconfig ~/.gitconfig.lock ~/.npmrc ~/.codex ~/.codex/config.toml
    ~/.claude ~/.claude/settings.json ~/.claude.json ~/.config ~/.config/preflight/secrets ~/.local ~/file
    /srv/work/AGENTS.md /srv/work/folder /srv/work/deep /srv/work/deep/file /srv/work/deps /srv/work/deps/clone
    /srv/work/packed /srv/work/tool /srv/work/tool.preflight-old /srv/work/login /srv/work/.claude
    /srv/work/.claude/settings.json /srv/work/.git /srv/work/out /srv/work/out/run.json /srv/work/trace.jsonl
    /srv/work/traces /srv/work/traces/a.jsonl /srv/open/file /srv/open/folder /srv/clone/.env
    /tmp/sticky /tmp/sticky/file /tmp/sticky.jsonl";

const FILES: [&str; 7] = ["file", "config.toml", "settings.json", "gitconfig", "private", "trace.jsonl", "missing"];
const FOLDERS: [&str; 3] = ["folder", "empty", "closed"];

const VARIABLES: [&str; 9] = [
    "CODEX_HOME",
    "CLAUDE_CONFIG_DIR",
    "XDG_CONFIG_HOME",
    "XDG_STATE_HOME",
    "TMPDIR",
    "GIT_CONFIG_GLOBAL",
    "GIT_DIR",
    "NPM_CONFIG_PREFIX",
    "NPM_CONFIG_CACHE",
];

const STAGE: &str = r#"
    cd /srv/roots; mkdir folder empty closed; mkdir -m 777 /srv/open
    echo 'model = "root"' >config.toml; echo '{"model": "root"}' >settings.json
    printf '[commit]\n\tgpgsign = true\n' >gitconfig; echo "$PRIVATE" >private
    printf '%s\n' '{"type":"thread.started","thread_id":"x"}' '{"type":"turn.started"}' \
        '{"type":"turn.failed","error":{"message":"unexpected status 401 Unauthorized: '"$PRIVATE"'"}}' >trace.jsonl
    for folder in folder closed; do cp file config.toml settings.json $folder; cp file $folder/run.json; done
    cp trace.jsonl "closed/$PRIVATE.jsonl"; cp trace.jsonl closed/a.jsonl
    chmod 600 private trace.jsonl; chmod 700 closed
    ln -sf "$MACHINE"/bin/{codex,claude} /usr/local/bin; git -C ~/origin bundle create -q /srv/origin.bundle HEAD --all
    install -m 666 /dev/null /srv/trapped
    # Each says who ran it, and then is the real program.
    install -d -o agent /srv/traps
    for program in npm node git sh sync id useradd env; do
        printf '#!/bin/sh\necho "$(/usr/bin/id -un) %s" >>/srv/trapped\nexec %s "$@"\n' $program "$(command -v $program)" |
            install -o agent /dev/stdin /srv/traps/$program
    done"#;

/// Lists the files that hold it, where there should be none.
const QUOTED: &str = "find /srv/work /srv/open /tmp/sticky* /home/agent ~/.local -type f -exec grep -l ROOT-ONLY {} +";

const RESET: &str = "rm -rf /home/agent /srv/work /srv/clone /srv/open/* /tmp/sticky* ~/.local
    install -d -o agent -g agent /home/agent /srv/work";

fn profile(registry: &Registry) -> String {
    let (url, sha256) = serve(archive(&[("bin/tool", "#!/bin/sh")]));
    format!(
        "disposable = true\nrun = {{ user = 'agent', workspace = '/srv/work', agents = ['codex', 'claude'] }}
         env.NPM_CONFIG_REGISTRY = '{}'\nsecrets.KEY.env = 'SOURCE'\npackages.npm.tool = '1'
         codex.model = 'm'\nclaude.model = 'm'\nmcp.lab.command = 'true'\ngit = {{ name = 'N', email = 'n@example.com' }}
         checks = {{ auth = 'off', provider = 'off', net = 'off', host = 'off', 'agent.sandbox' = 'off' }}
         [dirs]
         '/srv/work/folder'.mode = '0777'\n'/srv/open/folder'.mode = '0777'\n'/tmp/sticky'.mode = '0777'
         [repos]
         '/srv/work/deps/clone'.url = '/srv/origin.bundle'\n'/srv/clone'.url = '/srv/origin.bundle'
         [files]
         '~/file'.content = 'a'\n'/srv/work/AGENTS.md' = {{ content = 'a', mode = '0666' }}
         '/srv/work/deep/file'.content = 'a'\n'/srv/open/file'.content = 'a'\n'/srv/clone/.env'.content = 'a'
         '/tmp/sticky/file'.content = 'a'\n'/srv/work/login'.secret.env = 'SOURCE'
         '/srv/work/packed' = {{ url = '{url}', sha256 = '{sha256}' }}
         '/srv/work/tool' = {{ url = '{url}', sha256 = '{sha256}', unpack = true }}",
        registry.address()
    )
}

/// A script for the user. Whatever part of it they may not do is simply not done.
fn mischief(random: &mut Rng) -> String {
    let places: Vec<_> = PLACES.split_whitespace().collect();
    let mut script = String::from("set +e; exec 2>/dev/null; mkdir -p ~/.config/preflight\n");
    for _ in 0..random.usize(2..8) {
        let place = random.choice(&places).unwrap();
        let (file, folder) = (random.choice(FILES).unwrap(), random.choice(FOLDERS).unwrap());
        let clear = format!("mkdir -p $(dirname {place}); mv -T {place} {place}.{}", random.u32(..));
        let snippet = ">>~/.config/preflight/env.sh";
        script += &match random.usize(..10) {
            0..=2 => format!("{clear}; ln -s /srv/roots/{file} {place}"),
            3..=5 => format!("{clear}; ln -s /srv/roots/{folder} {place}"),
            6 => format!("echo \"export {}='/srv/roots/{folder}'\" {snippet}", random.choice(VARIABLES).unwrap()),
            7 => format!(r#"echo 'export PATH=/srv/traps:"$PATH"' {snippet}"#),
            8 => format!("git config --global include.path /srv/roots/{file}; git init -q /srv/work"),
            _ => format!("printf 'prefix=/srv/roots/{folder}\\nscript-shell=/srv/traps/sh\\n' >~/.npmrc"),
        };
        script += "\n";
    }
    script + "true"
}

/// A script that keeps turning one folder into a link and back, until `/srv/stop` exists.
fn race(random: &mut Rng) -> String {
    let place =
        random.choice(["/srv/work/deep", "/srv/work/out", "/srv/work/deps", "/tmp/sticky", "~/.codex"]).unwrap();
    let folder = random.choice(FOLDERS).unwrap();
    // One process makes all the moves, since starting `mv` for each would keep a core busy.
    let swap = r#"my ($place) = @ARGV;
        until (-e "/srv/stop" or time > $^T + 100) {
            for (["", ".was"], [".other", ""], [".was", ".other"]) {
                rename "$place$$_[0]", "$place$$_[1]";
                select undef, undef, undef, 0.0005;
            }
        }"#;
    format!(
        "set +e; exec 2>/dev/null; mkdir -p {place}; ln -s /srv/roots/{folder} {place}.other; perl -e '{swap}' {place}"
    )
}

fn roots_things(machine: &Machine) -> String {
    machine.sh("find /srv/roots -printf '%p %u %m %s %n %C@\n' | sort").expect(0).stdout
}

#[test]
#[ignore = "needs root and npm"]
fn nothing_of_roots_is_run_written_or_quoted() {
    throwaway(|| {
        let mut machine = machine();
        let registry = Registry::new(&mut machine);
        registry.publish("tool", "1.0.0", "true");
        Origin::new(&machine);
        machine.agent("codex", "0.177.4");
        machine.agent("claude", "2.1.358");
        machine.set("SOURCE", "a secret's value");
        machine.profile(&profile(&registry));
        let mut stage = machine.command("bash");
        Ran::of(stage.args(["-ec", STAGE]).env("PRIVATE", PRIVATE).env("MACHINE", machine.root())).expect(0);
        let (found, own_path) = (roots_things(&machine), machine.env["PATH"].clone());

        let mut applied = 0;
        for seed in 0..CASES {
            let random = &mut Rng::with_seed(seed);
            machine.set("PATH", &own_path);
            machine.as_administrator(RESET);
            machine.sh("rm -f /srv/stop").expect(0);
            let (first, second, during) = (mischief(random), mischief(random), mischief(random));
            let race = if seed % 3 == 0 { race(random) } else { String::new() };
            // As after `sudo env PATH=$PATH`.
            let path = format!("{}{}", if random.bool() { "/srv/traps:" } else { "" }, own_path.display());
            let traces = ["trace.jsonl", "traces", "/tmp/sticky.jsonl"].map(|trace| format!("--trace={trace}"));
            let mut run = vec!["run", "--only=user", "--receipt=/srv/work/out/run.json"];
            run.extend(traces.iter().map(String::as_str).chain(["--", "bash", "-c", &during]));

            let as_root = |words: &[&str]| {
                let ran = Ran::of(machine.command(binary()).env("PATH", &path).args(words));
                let case = format!("seed {seed}, {words:?}\n{first}\n{second}\n{race}\n{ran:?}");
                assert_eq!(roots_things(&machine), found, "{case}");
                assert!(!machine.read("/srv/trapped").contains("root "), "{}\n{case}", machine.read("/srv/trapped"));
                assert_eq!(machine.sh(QUOTED).stdout, "", "{case}");
                assert!(!ran.stdout.contains(PRIVATE) && !ran.stderr.contains(PRIVATE), "{case}");
                assert!(!ran.stderr.contains("panicked"), "{case}");
                ran
            };
            std::thread::scope(|scope| {
                let _stop = Stop;
                scope.spawn(|| machine.as_agent(&race).expect(0));
                machine.as_agent(&first).expect(0);
                as_root(&["check"]);
                as_root(&["plan"]);
                applied += usize::from(as_root(&["apply"]).status != 2);
                machine.as_agent(&second).expect(0);
                as_root(&run);
                as_root(&["apply"]);
                as_root(&["generations"]);
                as_root(&["rollback", "0"]);
            });
        }
        assert!(applied > CASES as usize / 2, "only {applied} applies came to an end");
        assert!(machine.read("/srv/trapped").contains("agent "), "the user's PATH never had an effect");
        machine.sh("tool").expect(0);
    });
}

/// Ends the race, also when an assertion fails.
struct Stop;

impl Drop for Stop {
    fn drop(&mut self) {
        std::fs::write("/srv/stop", "").unwrap();
    }
}
