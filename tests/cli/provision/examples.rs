//! The whole machines in `examples/`.

use std::{process::Command, time::Duration};

use super::fixtures::use_system;
use crate::support::{Machine, Network, Ran, throwaway_with, tools};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

#[test]
fn all_five_load_and_need_few_commands() {
    let mut commands = 0;
    for name in ["devcontainer", "kitsoki", "polyglot", "python-task", "server"] {
        let path = format!("{EXAMPLES}/{name}.toml");
        let ran = Machine::new().preflight(&["--only", "run.stdin", "-p", &path]);
        assert!(ran.status < 2, "{name}: {}", ran.stderr);
        let profile: toml_edit::DocumentMut = std::fs::read_to_string(path).unwrap().parse().unwrap();
        commands += profile["commands"].as_table().unwrap().len();
    }
    assert!(commands <= 12, "{commands}");
}

/// One bundle stands in for each example's repository, since those are on no package mirror.
#[test]
#[ignore = "needs root, the bare root, and the network for apt and the registries"]
fn two_are_applied_in_full_to_a_bare_root_and_converge() {
    throwaway_with(Network::Kept, || {
        let mut machine = Machine::new();
        use_system(&mut machine);
        machine.git_identity();
        machine.write("itsdangerous.py", "");
        machine.write("oh-my-zsh.sh", "");
        machine.write(".gitignore", "*.egg-info\n");
        machine.write("pyproject.toml", "[project]\nname = 'itsdangerous'\nversion = '2.2.0'\n");
        machine
            .sh("git init -qb main; git add .; git commit -qm 1; git tag 2.2.0; git bundle create -q ~/bundle --all")
            .expect(0);
        let converge = |(name, clone): (&str, &str)| {
            let profile = format!(
                "imports = ['{EXAMPLES}/{name}.toml']\nfiles.'/srv/bundle'.source = 'bundle'\nrepos.'{clone}'.url = '/srv/bundle'"
            );
            let mut command = Command::new(crate::support::binary());
            command.env_clear().envs([("HOME", "/root"), ("PATH", "/usr/local/bin:/usr/bin:/bin")]);
            command.arg("converge").arg(machine.write(format!("~/{name}.toml"), profile));
            command.args(["--skip=provider,net", "--format", "json", "--image"]).arg(tools().join("bare"));
            command
        };
        let commands = [("devcontainer", "~/.oh-my-zsh"), ("python-task", "/testbed")].map(converge);
        std::thread::scope(|scope| {
            for mut command in commands {
                scope.spawn(move || {
                    let ran = Ran::within(Duration::from_secs(850), &mut command).expect(0);
                    // Only what does not pass is listed, so none of these was excused or skipped.
                    for id in ["user", "tool", "package", "dir", "file", "repo", "command", "mcp.starts"] {
                        assert_eq!(ran.status_of(id), "absent", "{}", ran.stdout);
                    }
                });
            }
        });
    });
}
