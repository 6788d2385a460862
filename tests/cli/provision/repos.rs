use super::fixtures::Origin;
use crate::support::{Machine, assert_same};

#[test]
fn a_clone_moves_between_branches_tags_and_commits() {
    let mut machine = Machine::new();
    let origin = Origin::new(&machine);
    machine.sh("git -C ~/origin checkout -q --detach").expect(0);
    let on_no_branch = origin.commit(&machine, "3");
    machine.sh("cd ~/origin; git update-ref refs/pull/1 HEAD; git checkout -q main; mkdir ~/repo").expect(0);
    for (rev, content) in [("v1", "1\n"), ("main", "2\n"), (&on_no_branch, "3\n"), ("v1", "1\n")] {
        machine.profile(&format!("[repos.'~/repo']\nurl = 'file://{}'\nrev = '{rev}'", origin.0.display()));
        assert_eq!(machine.provision("apply").expect(0).changed(), 1);
        assert_eq!(machine.read("~/repo/file"), content);
        machine.write("~/repo/untracked", "");
    }
    machine.profile(&format!("[repos.'~/repo']\nurl = 'file://{}/'\nrev = 'main'", origin.0.display()));
    machine.provision("apply").expect(0);
    assert_eq!(machine.sh("git -C ~/repo rev-parse --abbrev-ref @{upstream}").stdout, "origin/main\n");
}

#[test]
fn local_work_is_never_touched() {
    for (work, named) in [
        ("echo mine >file", "not committed"),
        ("echo mine >new; git add new", "not committed"),
        ("git checkout -q --detach; git commit -qm mine --allow-empty", "commits"),
        ("rm -rf .git", "not a clone"),
    ] {
        let mut machine = Machine::new();
        let origin = Origin::new(&machine);
        machine.sh(&format!("git clone -q ~/origin ~/repo; cd ~/repo; {work}")).expect(0);
        machine.sh(&format!("git -C ~/origin tag v2 {}", origin.commit(&machine, "3"))).expect(0);
        machine.profile(&origin.declared("rev = 'v2'"));
        let before = machine.picture();
        machine.provision("apply --disposable").expect(1).has("repo", "fail", named);
        assert_same(&before, &machine.picture(), work);
    }
}

#[test]
fn nor_is_another_branch_or_an_ignored_file() {
    let mut machine = Machine::new();
    let origin = Origin::new(&machine);
    let mine = "git clone -q ~/origin ~/repo; cd ~/repo; git commit -qm mine --allow-empty; git checkout -q v1
                echo new >.git/info/exclude; echo mine >new; echo theirs >~/origin/new";
    machine.sh(mine).expect(0);
    origin.commit(&machine, "3");
    machine.profile(&origin.declared("rev = 'main'"));
    machine.provision("apply").expect(1).has("repo", "fail", "overwritten");
    machine.sh("grep mine ~/repo/new; rm ~/repo/new").expect(0);
    machine.provision("apply").expect(0);
    assert_eq!(machine.sh("cd ~/repo; cat file; git log -1 --format=%s main").stdout, "3\nmine\n");
}

#[test]
fn a_failed_clone_leaves_nothing_and_what_goes_inside_waits_for_it() {
    let mut machine = Machine::new();
    let origin = Origin::new(&machine);
    let profile = |rev| {
        let inside = "files.\"~/it's $here/repo/local\".content = 'x'\nrun.workspace = \"~/it's $here/repo\"";
        format!("{inside}\nrepos.\"~/it's $here/repo\" = {{ url = '{}', rev = '{rev}' }}", origin.0.display())
    };
    machine.profile(&profile("missing"));
    let before = machine.picture();
    machine.provision("apply").expect(1).has("repo", "fail", "`missing`");
    assert_same(&before, &machine.picture(), "in a failed clone");
    machine.profile(&profile("main"));
    machine.provision("apply").expect(0);
    assert_eq!(machine.read("~/it's $here/repo/local") + &machine.read("~/it's $here/repo/file"), "x2\n");
}

#[test]
fn an_option_or_a_password_is_no_url() {
    let mut machine = Machine::new();
    for keys in
        ["url = '--upload-pack=id'", "url = '/a', rev = '--orphan'", "url = 'https://me:hunter22@127.0.0.1:1/a'"]
    {
        machine.profile(&format!("repos.'~/repo' = {{ {keys} }}"));
        let refusal = machine.provision("apply").expect(2).stderr;
        assert!(refusal.contains("profile.toml:1") && !refusal.contains("hunter22"), "{refusal}");
    }
}

#[test]
fn a_tag_that_has_moved_at_the_origin_stops_no_update() {
    let mut machine = Machine::new();
    let origin = Origin::new(&machine);
    machine.sh("git -C ~/origin tag nightly").expect(0);
    machine.profile(&origin.declared("rev = 'v1'"));
    machine.provision("apply").expect(0);
    origin.commit(&machine, "3");
    machine.sh("cd ~/origin; git tag -f nightly; git tag v2").expect(0);
    machine.profile(&origin.declared("rev = 'v2'"));
    machine.provision("apply").expect(0);
    assert_eq!(machine.sh("cd ~/repo; cat file; git show nightly:file").stdout, "3\n2\n");
}

#[test]
fn submodules_follow_the_commits_that_are_recorded() {
    let mut machine = Machine::new();
    ["basename", "uname", "expr"].iter().for_each(|name| machine.link(&which::which(name).unwrap()));
    let origin = Origin::new(&machine);
    let nest = "cd; git='git -c protocol.file.allow=always'
        for name in inner 'a lib'; do git init -q -b main \"$name\"; echo 1 >\"$name/file\"; git -C \"$name\" add .; done
        git -C inner commit -qm inner
        cd ~/'a lib'; $git submodule -q add ../inner; git commit -qm 1
        cd ~/origin; $git submodule -q add '../a lib' lib; git commit -qm lib; git tag v2
        cd ~/'a lib'; echo 2 >file; git commit -qam 2; git clone -q . ~/moved; cd ~/moved; echo 3 >file; git commit -qam 3
        cd ~/origin; git submodule -q set-url lib ../moved; git -C lib pull -q; git commit -qam moved; git tag v3";
    machine.sh(nest).expect(0);
    machine.profile(&origin.declared("rev = 'v2'\nsubmodules = false"));
    machine.provision("apply").expect(0);
    machine.profile(&origin.declared("rev = 'v2'"));
    machine.provision("check").expect(1).has("repo", "fail", "~/repo/lib is not checked out");
    machine.provision("apply").expect(1).has("repo", "fail", "protocol.file.allow");

    // The origin of a submodule lacks the recorded commit, which leaves a clone with no files.
    machine
        .sh("git config --global protocol.file.allow always; cd; mv inner whole; git clone -q origin inner")
        .expect(0);
    machine.provision("apply").expect(1).has("repo", "fail", "inner is not checked out");
    machine.sh("cd; rm -rf inner; mv whole inner").expect(0);
    machine.provision("apply").expect(0);
    assert_eq!(machine.read("~/repo/lib/file") + &machine.read("~/repo/lib/inner/file"), "1\n1\n");
    assert_eq!(machine.provision("apply").expect(0).changed(), 0);

    machine.preflight(&["lock"]).expect(0);
    machine.sh("rm ~/repo/lib/inner/file").expect(0);
    machine.provision("check --locked").expect(0).has("repo", "warn", "inner has changes that are not committed");
    machine.sh("git -C ~/repo/lib/inner checkout -q file; rm ~/preflight.lock").expect(0);

    machine
        .sh("git config --global submodule.recurse true; git -C ~/repo/lib/inner commit -qm mine --allow-empty")
        .expect(0);
    let before = machine.picture();
    machine.provision("apply --disposable").expect(0).has("repo", "warn", "commits that the origin lacks");
    assert_same(&before, &machine.picture(), "with work in a submodule");
    machine.profile(&origin.declared("rev = 'v3'"));
    machine.provision("apply").expect(1).has("repo", "fail", "local work in a submodule");

    machine.sh("git -C ~/repo/lib/inner checkout -q HEAD~").expect(0);
    machine.provision("apply").expect(0);
    assert_eq!(machine.sh("cd ~/repo; cat lib/file; git status --short").stdout, "3\n");
    machine.sh("git -C ~/repo/lib checkout -q HEAD~").expect(0);
    machine.provision("check").expect(1).has("repo", "fail", "which is recorded for it");
    machine.provision("apply").expect(0);
    assert_eq!(machine.read("~/repo/lib/file"), "3\n");
}

#[test]
fn a_known_host_is_one_line_with_a_key_of_its_type() {
    let mut machine = Machine::new();
    let key = "AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
    for line in [format!("ssh-ed25519 {key}"), format!("a ssh-rsa {key}"), format!("a ssh-ed25519 {key}\\nb")] {
        machine.profile(&format!("repos.'~/repo' = {{ url = 'a:b', known_hosts = [\"{line}\"] }}"));
        let refusal = machine.provision("check").expect(2).stderr;
        assert!(refusal.contains("profile.toml:1") && refusal.contains("known_hosts"), "{refusal}");
    }
}
