//! A checkout lacks something that it refers to, or holds too much. Each case first shows the harm with git itself.

use super::{
    fails, passes,
    repository::{cannot_commit, commits, repository},
    warns,
};
use crate::support::{Machine, tools};

/// `script` runs in the empty workspace. `~/origin` has three commits on `main`, and `topic` leaves it after the first.
fn with_origin(m: &Machine, script: &str) {
    m.git_identity();
    m.sh("git config --global protocol.file.allow always; git init -q -b main ~/origin; cd ~/origin
          git config uploadpack.allowFilter true; mkdir a b; echo b >b/file
          for n in 1 2 3; do echo $n >a/file; git add .; git commit -qm \"commit $n\"; done
          git checkout -qb topic HEAD~2; echo t >topic; git add .; git commit -qm topic; git checkout -q main")
        .expect(0);
    m.sh(script).expect(0);
}

/// The same, with `~/outer`, whose submodule `lib` is `~/origin`.
fn with_submodule(m: &Machine, script: &str) {
    with_origin(
        m,
        "git init -q ~/outer; cd ~/outer; echo a >a; git add a; git submodule -q add ~/origin lib; git commit -qm a",
    );
    m.sh(script).expect(0);
}

#[track_caller]
fn git_says(m: &Machine, script: &str, words: &str) {
    let ran = m.sh(&format!("exec 2>&1; {script}"));
    assert!(ran.stdout.contains(words), "{ran:?}");
}

fn run(script: &'static str) -> impl FnOnce(&mut Machine) {
    move |m| drop(m.sh(script).expect(0))
}

fn newest_git(m: &Machine) {
    m.link(&tools().join("git/bin/git"));
}

/// Follows the advice of `git.leak`.
const CLEAN_CLONE: &str = "git clone -q --no-local --single-branch --no-tags . ../task; rm -rf .git; mv ../task/.git .
                           rm -r ../task; git remote remove origin";

fn graded(m: &mut Machine, script: &str) {
    with_origin(m, "git clone -q ~/origin .");
    m.sh(script).expect(0);
    m.profile("imports = ['swe-bench']");
}

const NO_REFS: &str = "git remote remove origin; git reset -q --hard HEAD~";

faults! {
    empty_submodule: "git.checkout" => |m| {
        with_submodule(m, "git clone -q ~/outer .");
        m.profile("run.workspace = '.'");
        warns().naming("1 submodule is not checked out").disposable().not_undone().then(run("test -e lib/a/file"))
    };
    empty_submodule_in_a_folder_that_nobody_named: "git.checkout" => |m| {
        with_submodule(m, "git -C ~/outer worktree add -q $PWD");
        warns().naming("work/lib").by_hand(run("git submodule -q update --init"))
    };
    empty_submodule_inside_another: "git.checkout" => |m| {
        with_submodule(m, "git init -q; git submodule -q add ~/outer 'o [1]'; git commit -qm a");
        m.profile("run.workspace = '.'");
        warns().naming("o [1]/lib").disposable().not_undone().then(run("test -e 'o [1]/lib/a/file'"))
    };
    submodule_that_is_not_meant_to_be_updated: "git.checkout" => |m| {
        with_submodule(m, "git clone -q ~/outer .; git config submodule.lib.update none");
        passes()
    };
    submodule_without_its_repository: "git.checkout" => |m| {
        with_submodule(m, "git clone -q --recursive ~/outer .; mv .git/modules ~");
        git_says(m, "git status", "not a git repository");
        fails().naming(".git/modules/lib").by_hand(run("rm -r lib; git submodule -q update --init --recursive"))
    };
    submodule_whose_update_was_cut_short: "git.checkout" => |m| {
        with_submodule(m, "git clone -q --recursive ~/outer .; git -C lib rm -qr .");
        warns().naming("none of its files").by_hand(run("git submodule -q update --force --recursive"))
    };
    submodule_at_another_commit: "git.checkout" => |m| {
        with_submodule(m, "git clone -q --recursive ~/outer .; git -C lib checkout -q HEAD~");
        warns().naming("another commit").by_hand(run("git submodule -q update --recursive"))
    };
    sparse_checkout: "git.checkout" => |m| {
        with_origin(m, "git clone -q --sparse ~/origin .; git sparse-checkout set a");
        warns().naming("b/file").by_hand(run("git sparse-checkout disable"))
    };
    sparse_index: "git.checkout" => |m| {
        with_origin(m, "git clone -q --sparse ~/origin .; git sparse-checkout set --sparse-index a");
        warns().naming("such as b/").by_hand(run("git sparse-checkout add b"))
    };
    file_whose_absence_is_hidden: "git.checkout" => |m| {
        with_origin(m, "git clone -q ~/origin .; git update-index --skip-worktree a/file b/file; rm b/file");
        warns().naming("b/file is missing").by_hand(run("git update-index --no-skip-worktree b/file; git restore b/file"))
    };
    symlink_to_another_machine: "git.checkout" => |m| {
        with_origin(m, "git clone -q ~/origin .; ln -s ~/notes AGENTS.md; mkdir tests; ln -s gone tests/link; git add .");
        warns().naming("nowhere: AGENTS.md.").by_hand(run("touch ~/notes"))
    };
    symlink_as_a_plain_file: "git.checkout" => |m| {
        with_origin(m, "(cd ~/origin; ln -s a/file link; git add .; git commit -qm link); git clone -qc core.symlinks=false ~/origin .");
        assert_eq!(m.read("link"), "a/file");
        warns().naming("core.symlinks").by_hand(run("git config core.symlinks true; rm link; git restore link"))
    };
    checkout_that_was_never_made: "git.checkout" => |m| {
        with_origin(m, "git clone -q --no-checkout ~/origin .");
        warns().naming("2 of 2").by_hand(run("git checkout HEAD -- :/"))
    };
    files_that_git_crypt_has_locked: "git.checkout" => |m| {
        with_origin(m, r"git clone -q ~/origin .; echo 'key filter=git-crypt' >a/.gitattributes; printf '\0GITCRYPT\0...' >a/key; git add .");
        warns().naming("a/key").by_hand(run("echo plain >a/key"))
    };
    #[root] lfs_pointers: "git.checkout" => |m| {
        m.link(&tools().join("git/bin/git-lfs"));
        with_origin(m, "git lfs install --skip-repo; (cd ~/origin; git lfs track '*.bin'; echo weights >m.bin; git add .; git commit -qm m)
                        GIT_LFS_SKIP_SMUDGE=1 git clone -q file://$HOME/origin .");
        // git-lfs keeps scratch files in the repository whenever it filters one.
        m.sh("touch -t 200001010000 m.bin; git status").expect(0);
        m.profile("run.workspace = '.'");
        warns().naming("m.bin").disposable().not_undone().then(|m| assert_eq!(m.read("m.bin"), "weights\n"))
    };

    shallow_clone: "git.history" => |m| {
        with_origin(m, "git clone -q --depth 1 --no-single-branch -b topic file://$HOME/origin .");
        git_says(m, "git diff origin/main...HEAD", "no merge base");
        warns().naming("shallow").by_hand(run("git fetch -q --unshallow"))
    };
    shallow_clone_whose_history_is_needed: "git.history" => |m| {
        with_origin(m, "git clone -q --depth 1 --no-single-branch -b topic file://$HOME/origin .");
        m.profile("run.workspace = '.'\nchecks.'git.history'.needed = true");
        fails().naming("shallow").not_undone().then(run("git diff origin/main...HEAD"))
    };
    shallow_clone_of_a_graded_task: "git.history" => |m| {
        with_origin(m, "git clone -q --depth 1 -b topic file://$HOME/origin .");
        m.profile("imports = ['swe-bench']");
        passes()
    };
    single_branch_clone: "git.history" => |m| {
        with_origin(m, "git clone -q --single-branch -b topic ~/origin .");
        git_says(m, "git fetch; git diff origin/main", "unknown revision");
        warns().naming("single-branch").by_hand(run("git remote set-branches origin '*' && git fetch -q"))
    };
    default_branch_that_was_renamed: "git.history" => |m| {
        with_origin(m, "git clone -q ~/origin .; git -C ~/origin branch -m trunk; git update-ref -d refs/remotes/origin/main");
        git_says(m, "git diff origin/HEAD", "unknown revision");
        warns().naming("origin/main").by_hand(run("git fetch -q && git remote set-head origin --auto"))
    };
    partial_clone: "git.history" => |m| {
        with_origin(m, "git clone -q --filter=blob:none file://$HOME/origin .");
        git_says(m, "GIT_ALLOW_PROTOCOL= git log -p", "not allowed");
        warns().naming("partial clone").by_hand(run("git log --all -p"))
    };

    required_filter_that_is_not_installed: "git.helpers" => |m| {
        repository(m);
        m.sh("echo 'file filter=big' >.gitattributes; git config --global filter.big.process 'git-big filter-process'
              git config --global filter.big.required true").expect(0);
        git_says(m, "git add --renormalize .", "git-big");
        fails().naming("`git-big`").naming("~/.gitconfig").by_hand(run("git config --global --remove-section filter.big"))
    };
    optional_filter_that_is_not_installed: "git.helpers" => |m| {
        repository(m);
        m.sh("echo 'file filter=strip' >.git/info/attributes; git config filter.strip.clean '\"/old env/python\" -m strip'").expect(0);
        warns().naming("`/old env/python`").by_hand(run("git config filter.strip.clean cat"))
    };
    required_filter_with_no_command: "git.helpers" => |m| {
        repository(m);
        m.sh("echo 'file filter=big' >.gitattributes; git config filter.big.required true").expect(0);
        git_says(m, "git add --renormalize .", "failed");
        fails().naming("no command").by_hand(run("git config --unset filter.big.required"))
    };
    missing_filter_that_no_file_uses: "git.helpers" => |m| {
        repository(m);
        m.sh("git config filter.big.process git-big; git config filter.big.required true").expect(0);
        passes()
    };
    credential_helper_of_another_machine: "git.helpers" => |m| {
        repository(m);
        m.sh("git remote add origin https://example.com/a.git; git config --global credential.helper store
              git config --global credential.https://example.com.helper '!/opt/homebrew/bin/gh auth git-credential'").expect(0);
        warns().naming("/opt/homebrew/bin/gh").by_hand(run("git config --global --remove-section credential.https://example.com"))
    };
    keychain_of_another_system: "git.helpers" => |m| {
        repository(m);
        m.sh("git remote add origin https://example.com/a.git; git config --global credential.helper osxkeychain").expect(0);
        warns().naming("git-credential-osxkeychain").by_hand(|m| drop(m.program("git-credential-osxkeychain", "")))
    };
    ssh_command_of_another_system: "git.helpers" => |m| {
        repository(m);
        m.sh("git remote add origin git@example.com:a.git; git config --global core.sshCommand ssh.exe").expect(0);
        warns().naming("`ssh.exe`").by_hand(run("git config --global --unset core.sshCommand"))
    };
    editor_that_is_not_installed: "git.helpers" => |m| {
        repository(m);
        m.sh("git config --global core.editor 'code --wait'").expect(0);
        git_says(m, "git commit --amend", "problem with the editor");
        warns().naming("would fail").naming("`code`").disposable().then(run(". ~/.profile; git commit -q --amend"))
    };
    editor_and_pager_that_are_not_installed_cannot_wait: "git.prompts" => |m| {
        repository(m);
        m.sh("git config --global core.editor 'code --wait'; git config --global core.pager delta").expect(0);
        passes()
    };
    pager_that_is_not_installed_under_a_terminal: "git.helpers" => |m| {
        repository(m);
        m.sh("git config --global core.pager delta").expect(0);
        m.profile("checks.'git.prompts'.terminal = true");
        warns().naming("`delta`").disposable()
    };

    worktree_without_its_repository: "git.links" => |m| {
        with_origin(m, "git -C ~/origin worktree add -q $PWD topic; mv ~/origin ~/moved");
        git_says(m, "git status", "not a git repository");
        fails().naming("~/origin/.git/worktrees/work").by_hand(run("git -C ~/moved worktree repair"))
    };
    worktree_that_was_moved: "git.links" => |m| {
        with_origin(m, "git -C ~/origin worktree add -q ~/tree topic; mv ~/tree/.git ~/tree/* .");
        git_says(m, "git worktree prune -nv", "Removing");
        warns().naming("at ~/tree").by_hand(run("git worktree repair"))
    };
    branch_held_by_a_worktree_that_is_gone: "git.links" => |m| {
        with_origin(m, "git clone -q ~/origin .; git worktree add -q ~/tree topic; rm -r ~/tree");
        git_says(m, "git checkout topic", "already");
        warns().naming("topic").by_hand(run("git worktree prune"))
    };
    borrowed_objects_that_are_gone: "git.links" => |m| {
        with_origin(m, "git clone -q --shared ~/origin .; mv ~/origin ~/moved");
        git_says(m, "git status", "bad object HEAD");
        fails().naming("~/origin/.git/objects").by_hand(run("mv ~/moved ~/origin"))
    };
    origin_that_is_gone: "git.links" => |m| {
        with_origin(m, "git clone -q ~/origin .; rm -rf ~/origin");
        warns().naming("~/origin").by_hand(run("git remote remove origin"))
    };

    rebase_that_an_earlier_run_left: "git.leftovers" => |m| {
        with_origin(m, "git clone -q ~/origin .; git reset -q --hard HEAD~; echo x >a/file; git commit -qam x; ! git rebase origin/main");
        cannot_commit(m);
        warns().naming("`git rebase`").naming("a/file").by_hand(run("git rebase --abort"))
    };
    packages_that_nothing_ignores: "git.leftovers" => |m| {
        with_origin(m, "git clone -q ~/origin .; mkdir a/node_modules; touch a/node_modules/x notes; git init -q inner");
        git_says(m, "git add -An", "does not have a commit");
        warns().naming("a/node_modules/ and inner/").by_hand(run("printf 'node_modules\\ninner\\n' >.git/info/exclude"))
    };
    changes_before_a_graded_run: "git.leftovers" => |m| {
        graded(m, "echo setup >>b/file");
        warns().naming("b/file").by_hand(run("git commit -qam setup"))
    };

    answer_in_a_remote_branch: "git.leak" => |m| {
        graded(m, "git reset -q --hard HEAD~");
        git_says(m, "git log --all", "commit 3");
        warns().naming("2 commits").naming("origin/main").by_hand(run(CLEAN_CLONE))
    };
    answer_in_a_tag_below_the_images_own_commit: "git.leak" => |m| {
        graded(m, &format!("git tag -am v3 v3; {NO_REFS}; GIT_COMMITTER_DATE='2090-01-01T00:00' git commit -q --allow-empty -m setup"));
        warns().naming("refs/tags/v3").by_hand(run(CLEAN_CLONE))
    };
    answer_in_the_stash: "git.leak" => |m| {
        graded(m, &format!("{CLEAN_CLONE}; echo fixed >a/file; git stash -q"));
        warns().naming("refs/stash").by_hand(run(CLEAN_CLONE))
    };
    answer_that_nothing_refers_to: "git.leak" => |m| {
        graded(m, &format!("{NO_REFS}; git reflog expire --expire=now --all; rm .git/ORIG_HEAD"));
        git_says(m, "git fsck", "dangling commit");
        warns().naming("git fsck").by_hand(run("git gc -q --prune=now"))
    };
    earlier_release_on_a_branch_of_its_own: "git.leak" => |m| {
        graded(m, &format!("{CLEAN_CLONE}; git tag v0 $(GIT_COMMITTER_DATE='2001-01-01T00:00' git commit-tree -m old HEAD^{{tree}})"));
        passes()
    };

    folder_of_hooks_that_is_not_there: "git.hooks" => |m| {
        repository(m);
        m.sh("git config core.hooksPath .husky/_").expect(0);
        warns().naming(".husky/_").by_hand(run("git config core.hooksPath /dev/null"))
    };
    #[root] configured_hook_with_a_missing_command: "git.hooks" => |m| {
        newest_git(m);
        repository(m);
        m.sh("git config core.hooksPath /dev/null; git config --global hook.Lint.command 'lint --staged'
              git config --global hook.Lint.event pre-commit").expect(0);
        cannot_commit(m);
        fails().naming("hook.Lint.command").naming("`lint`").disposable().then(commits)
    };
}

#[test]
fn a_configured_hook_fails_only_under_a_git_that_runs_it() {
    let m = Machine::new();
    repository(&m);
    m.sh("git config hook.lint.command lint; git config hook.lint.event pre-commit").expect(0);
    let commits = m.sh("git commit -q --allow-empty -m proof").status == 0;
    m.preflight(&["--only", "git.hooks"]).expect(i32::from(!commits));
}

#[test]
fn one_missing_part_is_one_failure() {
    let filter = "git clone -q ~/origin .; echo '* filter=big' >.gitattributes; touch -t 200001010000 a/file
                  git config --global filter.big.clean git-big; git config --global filter.big.required true";
    for (script, id) in [
        ("git -C ~/origin worktree add -q $PWD topic; mv ~/origin ~/moved", "git.links"),
        ("git clone -q --shared ~/origin .; mv ~/origin ~/moved", "git.links"),
        ("git clone -q ~/origin .; echo garbage >.git/index", "git.responsive"),
        (filter, "git.helpers"),
    ] {
        let mut m = Machine::new();
        with_origin(&m, script);
        m.profile("imports = ['swe-bench']\nrun.workspace = '.'");
        let report = m.preflight(&["--only", "git", "--format", "json"]).expect(1).json();
        let findings = report["hosts"][0]["findings"].as_array().unwrap().iter();
        let blocking = findings.filter(|finding| finding["status"] == "fail" || finding["status"] == "unknown");
        assert_eq!(blocking.map(|finding| &finding["id"]).collect::<Vec<_>>(), [id], "{report:#}");
    }
}

/// The listing of its index is larger than the output that a command may keep.
#[test]
fn a_broken_link_is_found_among_very_many_files() {
    let m = Machine::new();
    repository(&m);
    let blob = m.sh("git rev-parse :file").stdout;
    let long = "d".repeat(200);
    let entries: String = (0..70_000).map(|n| format!("100644 {}\t{long}/{n:05}\n", blob.trim())).collect();
    m.write("~/entries", entries);
    m.sh("ln -s gone a-link; git add a-link; git update-index --index-info <~/entries").expect(0);
    let finding = m.preflight(&["--only", "git.checkout", "--format", "json"]).findings("git.checkout").remove(0);
    let message = finding["message"].as_str().unwrap();
    assert!(message.contains("a-link") && message.contains("70000 of 70002"), "{message}");
}
