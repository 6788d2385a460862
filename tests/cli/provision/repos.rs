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
