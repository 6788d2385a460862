use super::{
    fails, passes,
    repository::{self, cannot_commit, repository},
    warns,
};
use crate::support::Machine;

fn commits(m: &mut Machine) {
    m.sh("git init -q proof; git -C proof commit -q --allow-empty -m proof; rm -r proof").expect(0);
}

const TRY_PATCH: &str = "git diff | git apply --cached --check";

/// A repository with a change whose patch does not apply, once `script` has run.
fn spoiled_patch(m: &Machine, script: &str) {
    repository(m);
    m.write("file", "a\nchanged\nc\n");
    m.sh(script).expect(0);
    assert_ne!(m.sh(TRY_PATCH).status, 0);
}

fn patch_applies(m: &mut Machine) {
    m.sh(TRY_PATCH).expect(0);
}

fn ssh_signing(m: &Machine, passphrase: &str) {
    repository(m);
    m.link("/usr/bin/ssh-keygen".as_ref());
    m.sh(&format!("ssh-keygen -q -t ed25519 -N '{passphrase}' -f ~/key")).expect(0);
    m.sh("git config --global gpg.format ssh; git config --global user.signingKey ~/key; git config commit.gpgSign 1")
        .expect(0);
}

faults! {
    no_identity_in_a_checkout_that_no_run_is_meant_for: "git.identity" => |m| {
        m.no_git_identity();
        m.sh("git init -q").expect(0);
        warns().naming("Author identity unknown").disposable().then(commits)
    };
    no_identity: "git.identity" => |m| {
        m.profile("run.work = 'commit'");
        m.no_git_identity();
        m.sh("git init -q").expect(0);
        fails().naming("Author identity unknown").disposable().then(commits)
    };
    identity_that_does_not_reach_the_worker: "git.identity" => |m| {
        m.no_git_identity();
        m.codex("mcp_servers.lab.command = 'lab'");
        for role in ["AUTHOR", "COMMITTER"] {
            m.set(&format!("GIT_{role}_NAME"), "Tester");
            m.set(&format!("GIT_{role}_EMAIL"), "tester@example.com");
        }
        fails().naming("codex/lab").then(|m| assert!(m.read("~/.gitconfig").contains("tester@example.com")))
    };
    author_without_a_committer: "git.identity" => |m| {
        m.no_git_identity();
        m.agent("codex", "0.177.4");
        m.set("GIT_AUTHOR_NAME", "Tester");
        m.set("GIT_AUTHOR_EMAIL", "tester@example.com");
        fails().naming("Committer").disposable().then(commits)
    };
    author_without_a_committer_in_the_configuration: "git.identity" => |m| {
        m.profile(&format!("run.workspace = {:?}", m.path("")));
        m.no_git_identity();
        m.sh("git init -q; git config author.name Tester; git config author.email tester@example.com").expect(0);
        fails().naming("Committer").disposable().then(repository::commits)
    };
    declared_identity: "git.identity" => |m| {
        m.git_identity();
        m.profile("git = { name = 'Bake \"Off\" #1', email = 'bakeoff@example.com' }");
        fails().naming("Tester").then(|m| assert_eq!(m.sh("git config user.name").stdout, "Bake \"Off\" #1\n"))
    };
    identity_of_the_repository_alone: "git.identity" => |m| {
        m.no_git_identity();
        m.sh("git init -q; git config user.name Tester; git config user.email tester@example.com").expect(0);
        passes()
    };
    git_that_never_returns: "git.responsive" => |m| {
        m.sh("git init -q; mv ../bin/git ../bin/real-git").expect(0);
        m.program("git", "case $* in *' diff '*) sleep 600 ;; esac; exec real-git \"$@\"");
        m.profile("checks.'git.responsive'.limit = '1s'");
        fails().naming("git diff").by_hand(|m| {
            m.sh("mv ../bin/real-git ../bin/git").expect(0);
            m.profile("");
        })
    };
    partial_clone_that_must_fetch: "git.responsive" => |m| {
        m.git_identity();
        m.sh("git init -q ~/origin; cd ~/origin; git config uploadpack.allowFilter true
              git config uploadpack.allowAnySHA1InWant true
              for n in 1 2; do echo $n >file; git add file; git commit -qm $n; done
              cd ../../work; git clone -q --filter=tree:0 file://$HOME/origin .; git reset -q --soft HEAD~1")
            .expect(0);
        warns().naming("partial clone").by_hand(|m| drop(m.sh("git status").expect(0)))
    };
    damaged_index: "git.responsive" => |m| {
        m.sh("git init -q; echo garbage >.git/index").expect(0);
        fails().naming("index").by_hand(|m| drop(m.sh("rm .git/index").expect(0)))
    };
    signer_that_is_absent: "git.signing" => |m| {
        repository(m);
        m.write("~/dotfiles/signing", "[commit]\n\tgpgSign\n[tag]\n\tgpgSign = yes\n");
        m.sh("git config --global commit.gpgSign false; git config --global include.path dotfiles/signing").expect(0);
        cannot_commit(m);
        fails().naming("~/dotfiles/signing").disposable().then(repository::commits)
    };
    signer_that_waits_outside_a_repository: "git.signing" => |m| {
        m.codex("");
        m.program("gpg", "sleep 600");
        m.write("~/.gitconfig", "[commit]\n\tgpgsign = true\n");
        m.profile("checks.'git.signing'.limit = '300ms'");
        fails().naming("hang").disposable()
    };
    #[root] gpg_without_the_key: "git.signing" => |m| {
        repository(m);
        m.link("/usr/bin/gpg".as_ref());
        m.sh("git config commit.gpgSign true").expect(0);
        fails().naming("No secret key").disposable().then(repository::commits)
    };
    #[root] ssh_key_with_a_passphrase: "git.signing" => |m| {
        ssh_signing(m, "dummy passphrase");
        fails().naming("passphrase").disposable().then(repository::commits)
    };
    #[root] ssh_key_that_signs_unasked: "git.signing" => |m| {
        ssh_signing(m, "");
        passes()
    };
    editor_and_pager_that_wait: "git.prompts" => |m| {
        repository(m);
        m.program("code", "");
        m.program("delta", "");
        m.sh("git config --global core.editor 'code --wait'; git config --global pager.log delta").expect(0);
        warns().naming("code --wait").naming("pager.log").disposable().then(|m| {
            assert_eq!(m.sh(". ~/.profile; git var GIT_EDITOR; git var GIT_PAGER").stdout, "true\ncat\n");
        })
    };
    default_pager_under_a_terminal: "git.prompts" => |m| {
        repository(m);
        m.program("less", "");
        m.profile("checks.'git.prompts'.terminal = true");
        fails().naming("`less`").disposable()
    };
    pager_that_the_shell_insists_on: "git.prompts" => |m| {
        repository(m);
        m.program("most", "");
        m.set("GIT_PAGER", "most");
        warns().naming("GIT_PAGER").by_hand(|m| m.profile("env.GIT_PAGER = 'cat'"))
    };
    remote_with_no_credentials: "git.prompts" => |m| {
        repository(m);
        m.sh("git remote add origin https://example.com/repo.git").expect(0);
        warns().naming("example.com").disposable()
    };
    patch_in_colour_and_without_prefixes: "git.diff" => |m| {
        spoiled_patch(m, "git config --global color.ui always; git config diff.noPrefix true");
        warns().naming("color.ui").naming("diff.noprefix").disposable().then(patch_applies)
    };
    patch_without_context: "git.diff" => |m| {
        spoiled_patch(m, "git config --global diff.context 0; git config diff.context 0");
        warns().naming("diff.context").disposable().then(patch_applies)
    };
    external_diff: "git.diff" => |m| {
        spoiled_patch(m, "git config --global diff.external echo");
        m.profile("imports = ['swe-bench']");
        fails().naming("diff.external").disposable().then(patch_applies)
    };
    converted_text: "git.diff" => |m| {
        spoiled_patch(m, "git config --global diff.Back.textconv 'sort -r'; echo 'file diff=Back' >.gitattributes");
        warns().naming("diff.Back.textconv").disposable().then(patch_applies)
    };
}

#[test]
fn a_signer_that_the_repository_names_is_not_run_unasked() {
    let m = Machine::new();
    repository(&m);
    m.program("signer", "touch ~/ran");
    m.sh("git config commit.gpgSign true; git config gpg.program signer").expect(0);
    assert_eq!(m.preflight(&["--only", "git", "--format", "json"]).status_of("git.signing"), "skip");
    assert!(!m.path("~/ran").exists());
}
