//! Where a run works, when its repository has several work trees.

use super::*;
use crate::support::throwaway;

const REPOSITORY: &str = "git init -q ~/repo; cd ~/repo; mkdir api; touch api/file; git add .; git commit -qm first";

fn with_repository(workspace: &str, then: &str) -> Machine {
    let mut machine = Machine::new();
    machine.git_identity();
    machine.sh(&format!("set -e; {REPOSITORY}; {then}")).expect(0);
    machine.profile(&format!("run.workspace = '{workspace}'"));
    machine
}

fn started_in(machine: &Machine, folder: &str, options: &str, script: &str) -> Command {
    let mut command = guarded(machine, options, script);
    command.current_dir(machine.path(folder));
    command
}

#[test]
fn a_linked_worktree_is_the_workspace_and_any_other_move_is_announced() {
    let layout = "git worktree add -q ~/a; git worktree add -q ~/b; git worktree add -q trees/c; git init -q ~/a/vendor
                  git clone -q . ~/clone; git -C ~/clone worktree add -q ~/d
                  git clone -q --bare . ~/bare; git -C ~/bare worktree add -q ~/e
                  mkdir ~/forged; cp ~/a/.git ~/forged; ln -s repo ~/alias";
    let mut machine = with_repository("~/repo", layout);
    for (named, from, workspace, works_in) in [
        ("~/repo", "~/a", "~/a", "~/a"),
        ("~/repo", "~/a/api", "~/a", "~/a/api"),
        ("~/repo", "~/a/vendor", "~/a", "~/a/vendor"),
        ("~/repo", "~/repo/trees/c", "~/repo/trees/c", "~/repo/trees/c"),
        ("~/alias", "~/a", "~/a", "~/a"),
        ("~/repo/api", "~/a", "~/a/api", "~/a/api"),
        ("~/a", "~/b", "~/b", "~/b"),
        ("~/bare", "~/e", "~/e", "~/e"),
        ("~/a", "~/repo", "~/a", "~/a"),
        ("~/repo", "~/clone", "~/repo", "~/repo"),
        ("~/repo", "~/d", "~/repo", "~/repo"),
        ("~/repo", "~/forged", "~/repo", "~/repo"),
    ] {
        machine.profile(&format!("run.workspace = '{named}'"));
        let ran = Ran::of(&mut started_in(&machine, from, "", "pwd -P")).expect(0);
        assert_eq!(Path::new(ran.stdout.trim()), machine.path(works_in), "{named} from {from}");
        assert_eq!(receipt(&machine)["workspace"], machine.path(workspace).to_str().unwrap(), "{named} from {from}");
        assert_eq!(ran.stderr.contains(works_in), from != works_in, "{named} from {from}: {}", ran.stderr);
    }
}

#[test]
fn the_folder_that_the_command_names_is_checked_locked_and_recorded() {
    let mut machine = super::pooling::with_agents();
    machine.git_identity();
    let layout = "git worktree add -q ~/task; git -C ~/task commit -q --allow-empty -m 2; git clone -q ~/task ~/clone";
    machine.sh(&format!("set -e; {REPOSITORY}; {layout}")).expect(0);
    let head = machine.sh("git -C ~/task rev-parse HEAD").stdout;
    for (profile, tree) in [("", "task"), ("run.workspace = '~/repo'", "task"), ("run.workspace = '~/repo'", "clone")] {
        machine.profile(profile);
        let commands =
            ["codex exec -C ../T", "env -C .. codex --cd=T", "opencode run --dir ../T", "env -C ../T claude"];
        for command in commands.into_iter().chain(["sh -c 'cd ../T && claude'"]) {
            let command = command.replace('T', tree);
            let run = |options| machine.sh(&format!("cd ~/repo; preflight run {options} -- {command}"));
            run("--only git.lock --receipt ~/receipt.json").expect(0);
            let receipt = receipt(&machine);
            assert_eq!(receipt["workspace"], machine.path(format!("~/{tree}")).to_str().unwrap(), "{command}");
            assert_eq!(receipt["conditions"]["commit"], head.trim(), "{command}");
            assert!(!receipt["conditions"].to_string().contains(tree), "{command}");
        }
    }
    machine.profile("");
    let first = started_in(&machine, "~/task", "--receipt first.json", HOLD).spawn().unwrap();
    pid_in(&machine, "~/task/held");
    for only in ["run.exclusive", "git.lock"] {
        machine.sh(&format!("cd ~/repo; preflight run --only {only} codex -C ../task")).expect(125);
        machine.sh(&format!("cd ~/task; preflight run --only {only} codex -C ../repo")).expect(0);
    }
    machine.write("~/task/go", "");
    assert_eq!(status_of(first), Some(0));
    machine
        .sh("touch -d yesterday ~/clone/.git/index.lock; preflight run --only git.lock codex -C ~/clone")
        .expect(125);
}

#[test]
fn an_agent_is_judged_in_the_repository_that_it_starts_in() {
    let machine = with_repository("~", "true");
    machine.codex("");
    machine.sh("cd ~/repo; preflight run --only agent.trust codex exec task").expect(97);
    machine.sh("cd; preflight run --only agent.trust codex exec task").expect(125);
}

#[test]
fn the_checks_look_at_the_worktree() {
    let machine = with_repository("~/repo", "git worktree add -q ~/task");
    let report = machine.sh("cd ~/task; preflight --only run.exclusive --format json -v").expect(0).stdout;
    assert!(report.contains("~/task") && !report.contains("~/repo"), "{report}");
}

#[test]
fn each_work_tree_has_one_lock_for_all_its_folders() {
    let mut machine = with_repository("~/repo", "git worktree add -q ~/task; git worktree add -q inner; mkdir web");
    machine.profile("");
    let first = started_in(&machine, "~/repo/api", "--receipt first.json", HOLD).spawn().unwrap();
    pid_in(&machine, "~/repo/api/held");
    for (folder, status) in
        [("~/repo", 125), ("~/repo/web", 125), ("~/repo/.git", 125), ("~/task/api", 0), ("~/repo/inner", 0)]
    {
        for options in ["", "--skip run.exclusive"] {
            Ran::of(&mut started_in(&machine, folder, options, "true")).expect(status);
        }
    }
    machine.sh("cd ~/repo/web; preflight --only run.exclusive").expect(1);
    machine.profile("run.workspace = '~'");
    Ran::of(&mut started_in(&machine, "~/repo/web", "", "true")).expect(125);
    machine.write("~/repo/api/go", "");
    assert_eq!(status_of(first), Some(0));
}

#[test]
fn an_empty_git_folder_joins_no_runs() {
    let machine = Machine::new();
    machine.sh("mkdir .git a b").expect(0);
    let first = started_in(&machine, "a", "--receipt first.json", HOLD).spawn().unwrap();
    pid_in(&machine, "a/held");
    Ran::of(&mut started_in(&machine, "b", "", "true")).expect(0);
    machine.write("a/go", "");
    assert_eq!(status_of(first), Some(0));
}

#[test]
#[ignore = "needs root"]
fn the_runs_user_cannot_make_a_workspace_of_roots_folder() {
    throwaway(|| {
        Ran::of(Command::new("useradd").args(["--create-home", "agent"])).expect(0);
        let mut machine = Machine::new();
        machine.as_administrator(
            "mkdir -m 1777 /srv/shared; mkdir /srv/shared/roots
             su agent -c 'cd; git init -q repo; cd repo; git -c user.name=a -c user.email=a@b commit -qm 1 --allow-empty
                          git worktree add -q ../real; git worktree add -q ../planted; cp ../planted/.git /srv/shared
                          echo /srv/shared/.git >.git/worktrees/planted/gitdir'",
        );
        machine.profile("run = { user = 'agent', workspace = '~/repo' }");
        for (from, works_in) in [("/home/agent/real", "/home/agent/real"), ("/srv/shared/roots", "/home/agent/repo")] {
            let mut command = guarded(&machine, "", "pwd -P");
            assert_eq!(Ran::of(command.current_dir(from)).expect(0).stdout.trim(), works_in);
        }
    });
}
