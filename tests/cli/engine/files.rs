//! A file keeps all that it had, and its other writers lose nothing.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use rustix::fs::{XattrFlags, getxattr, setxattr};

use super::DECLARED;
use crate::support::{Disk, Machine, Ran, binary, eventually, throwaway};

const ACL: &str = "system.posix_acl_access";
const IDENTITY: &str = "git = { name = 'N', email = 'n@example.com' }";

/// The kernel's form of `user::rw-,user:4002:rw-,group::---,mask::rw-,other::---`.
fn acl() -> Vec<u8> {
    let entries: [(u16, u16, u32); 5] = [(1, 6, !0), (2, 6, 4002), (4, 0, !0), (16, 6, !0), (32, 0, !0)];
    let entry =
        |(tag, bits, id): (u16, u16, u32)| [&tag.to_le_bytes()[..], &bits.to_le_bytes(), &id.to_le_bytes()].concat();
    2u32.to_le_bytes().into_iter().chain(entries.into_iter().flat_map(entry)).collect()
}

fn attribute(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 256];
    getxattr(path, name, &mut value).ok().map(|length| value[..length].to_vec())
}

fn advice(ran: &Ran, id: &str) -> String {
    let fix = &ran.findings(id)[0]["fix"];
    assert_eq!(fix["grade"], "advice", "{ran:?}");
    fix["summary"].as_str().unwrap().into()
}

#[test]
#[ignore = "needs root"]
fn an_acl_and_extended_attributes_are_kept_and_none_is_gained() {
    throwaway(|| {
        let mut m = Machine::new();
        let _disk = Disk::mount(m.path("~"));
        let (shared, plain) = (m.write("~/d/shared", "old"), m.write("~/d/plain", "old"));
        setxattr(&shared, ACL, &acl(), XattrFlags::empty()).unwrap();
        setxattr(&shared, "user.note", b"mine", XattrFlags::empty()).unwrap();
        setxattr(m.path("~/d"), "system.posix_acl_default", &acl(), XattrFlags::empty()).unwrap();
        let rights =
            |path: &Path| (path.metadata().unwrap().mode(), attribute(path, ACL), attribute(path, "user.note"));
        let found = [rights(&shared), rights(&plain)];

        m.apply("files.'~/d/shared'.content = 'new'\nfiles.'~/d/plain'.content = 'new'");
        assert_eq!((m.read(&shared).as_str(), &[rights(&shared), rights(&plain)]), ("new", &found));
        m.preflight(&["rollback"]).expect(0);
        assert_eq!((m.read(&shared).as_str(), &[rights(&shared), rights(&plain)]), ("old", &found));
    });
}

#[test]
fn a_hard_link_is_kept() {
    let mut m = Machine::new();
    fs::hard_link(m.write("~/file", "the longer old text"), m.path("~/twin")).unwrap();
    m.apply("files.'~/file'.content = 'new'");
    assert_eq!(m.read("~/twin"), "new");
    m.preflight(&["rollback"]).expect(0);
    assert_eq!((m.read("~/twin").as_str(), m.path("~/file").metadata().unwrap().nlink()), ("the longer old text", 2));
}

#[test]
#[ignore = "needs root"]
fn a_mounted_file_is_written_in_place_and_one_that_cannot_be_written_stops_nothing() {
    throwaway(|| {
        let mut m = Machine::new();
        let _disk = Disk::mount(m.path("~"));
        m.as_administrator(
            "cd; for name in mounted read-only; do echo old >/srv/$name; touch $name; done; echo old >immutable
             mount --bind /srv/mounted mounted; mount --bind -o ro /srv/read-only read-only; chattr +i immutable",
        );
        let names = ["immutable", "mounted", "plain", "read-only"];
        m.profile(&names.map(|name| format!("files.'~/{name}'.content = 'new'\n")).concat());
        let ran = m.declared(&["apply"]).expect(1);
        assert!(advice(&ran, "file").contains("chattr"));
        assert_eq!(ran.findings("file")[1]["fix"]["grade"], "advice");
        assert_eq!(["/srv/mounted", "~/plain", "/srv/read-only"].map(|path| m.read(path)), ["new", "new", "old\n"]);
        m.preflight(&["rollback"]).expect(0);
        assert_eq!(m.read("/srv/mounted"), "old\n");
        m.as_administrator("cd; umount mounted read-only");
    });
}

#[test]
#[ignore = "needs root and strace"]
fn a_write_in_place_that_is_killed_half_way_is_made_whole() {
    throwaway(|| {
        for (command, outcome) in [("apply", "new"), ("rollback", "the longer old text")] {
            let mut m = Machine::new();
            fs::hard_link(m.write("~/file", "the longer old text"), m.path("~/twin")).unwrap();
            m.profile("files.'~/file'.content = 'new'");
            let mut strace = m.command(which::which("strace").unwrap());
            strace.args(["-f", "-o", "/dev/null", "-etrace=ftruncate", "-einject=ftruncate:signal=KILL"]);
            Ran::of(strace.arg(binary()).args(["apply", "--only", DECLARED]));
            assert_eq!(m.read("~/twin"), "new longer old text");
            m.declared(&[command]).expect(0);
            assert_eq!(m.read("~/twin"), outcome);
        }
    });
}

#[test]
fn a_file_in_a_read_only_store_is_advice() {
    for folder_mode in [0o555, 0o755] {
        let mut m = Machine::new();
        let stored = m.write("store/bashrc", "# generated\n");
        symlink(&stored, m.path("~/.bashrc")).unwrap();
        fs::set_permissions(&stored, fs::Permissions::from_mode(0o444)).unwrap();
        fs::set_permissions(m.path("store"), fs::Permissions::from_mode(folder_mode)).unwrap();
        m.profile("env.A = '1'\nfiles.'~/other'.content = ''");
        assert!(advice(&m.declared(&["apply"]).expect(1), "env").contains("read-only store"));
        assert_eq!((m.read(&stored).as_str(), m.path("~/other").exists()), ("# generated\n", true));
        fs::set_permissions(m.path("store"), fs::Permissions::from_mode(0o755)).unwrap();
    }
    // One that the profile itself makes read-only is still the profile's to change.
    let mut m = Machine::new();
    for content in ["one", "two"] {
        m.apply(&format!("files.'~/rules' = {{ content = '{content}', mode = '0440' }}"));
    }
}

#[test]
fn a_rollback_goes_through_a_symlink_that_was_made_since() {
    let mut m = Machine::new();
    m.write("~/.bashrc", "# mine\n");
    m.apply("env.A = '1'\nfiles.'~/whole'.content = 'ours'");
    m.sh("cd; mkdir dots; for name in .bashrc .profile whole; do mv $name dots; ln -s dots/$name $name; done")
        .expect(0);
    let said = m.preflight(&["rollback"]).expect(0).stdout;
    assert_eq!(["~/.bashrc", "~/.profile", "~/whole"].map(|path| m.path(path).is_symlink()), [true; 3]);
    assert_eq!(["~/.bashrc", "~/.profile", "~/whole"].map(|path| m.read(path)), ["# mine\n", "", "ours"]);
    assert!(said.contains("whole has been linked"), "{said}");
}

#[test]
fn nothing_is_open_to_others_under_any_umask() {
    let mut m = Machine::new();
    m.set("SOURCE", "a secret's value");
    m.profile("env.A = '1'\nsecrets.KEY.env = 'SOURCE'\nfiles.'~/d/file'.content = ''\ndirs.'~/e' = {}");
    let found = m.picture();
    m.sh(
        "umask 000; preflight apply --only env,secret,file,dir; preflight run --only dir --receipt out/r.json -- true",
    )
    .expect(0);
    let made = m.stamps().into_keys().filter(|path| !found.contains_key(path));
    let open: Vec<_> = made.filter(|path| path.metadata().unwrap().mode() & 0o022 != 0).collect();
    assert!(open.is_empty() && m.path("out/r.json").exists(), "{open:?}");
}

#[test]
fn gits_lock_is_waited_for_and_its_write_is_read() {
    let mut m = Machine::new();
    m.write("~/.gitconfig", "[core]\n\teditor = true\n");
    let lock = m.write("~/.gitconfig.lock", "[core]\n\teditor = true\n[alias]\n\tst = status\n");
    m.profile(IDENTITY);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let is_staged = || {
                m.stamps().keys().any(|path| path.parent() == lock.parent() && path.extension() == Some("tmp".as_ref()))
            };
            assert!(eventually(Duration::from_secs(60), is_staged));
            fs::rename(&lock, m.path("~/.gitconfig")).unwrap();
        });
        m.preflight(&["apply", "--only", "git.identity"]).expect(0);
    });
    assert_eq!(m.sh("git config user.name; git config alias.st").stdout, "N\nstatus\n");
    let said = m.preflight(&["rollback"]).expect(0).stdout;
    assert_eq!(m.read("~/.gitconfig"), "[core]\n\teditor = true\n[alias]\n\tst = status\n", "{said}");
}

#[test]
fn a_lock_that_git_left_behind_is_advice() {
    let mut m = Machine::new();
    m.sh("touch -d '1 hour ago' ~/.gitconfig.lock").expect(0);
    m.profile(IDENTITY);
    let ran = m.preflight(&["apply", "--only", "git.identity", "--format", "json"]).expect(1);
    assert!(advice(&ran, "git.identity").contains(".gitconfig.lock"));
}

#[test]
fn no_write_is_lost_beside_a_busy_git() {
    let (m, done) = (Machine::new(), AtomicBool::new(false));
    let (statuses, written) = std::thread::scope(|scope| {
        let git = scope.spawn(|| {
            let numbers = (0..2000).take_while(|_| !done.load(Ordering::Relaxed));
            numbers.filter(|number| m.sh(&format!("git config --global alias.a{number} x")).status == 0).count()
        });
        let apply = |round| {
            m.write("profile.toml", format!("git = {{ name = 'N{round}', email = 'n@example.com' }}"));
            m.preflight(&["apply", "-p", "./profile.toml", "--only", "git.identity"]).status
        };
        let statuses: Vec<_> = (0..8).map(apply).collect();
        done.store(true, Ordering::Relaxed);
        (statuses, git.join().unwrap())
    });
    assert_eq!(statuses, [0; 8]);
    assert_eq!(m.sh("git config --get-regexp alias").stdout.lines().count(), written);
}

#[test]
fn applies_with_different_state_folders_lose_none_of_each_others_keys() {
    let m = Machine::new();
    m.codex("");
    let apply = |number| {
        m.write(format!("{number}.toml"), format!("codex.key{number} = 1"));
        let mut command = m.command(binary());
        command.env("XDG_STATE_HOME", m.path(format!("state{number}")));
        Ran::of(command.args(["apply", "-p", &format!("./{number}.toml"), "--only", "setting"])).expect(0);
    };
    std::thread::scope(|scope| (0..8).for_each(|number| drop(scope.spawn(move || apply(number)))));
    assert_eq!(m.read("~/.codex/config.toml").lines().count(), 8);
}

#[test]
fn two_hard_links_are_one_file() {
    let mut m = Machine::new();
    fs::hard_link(m.write("~/.bashrc", "# mine\n"), m.path("~/.profile")).unwrap();
    m.profile("files.'~/.bashrc'.content = 'a'\nfiles.'~/.profile'.content = 'b'");
    assert!(m.declared(&["apply"]).expect(2).stderr.contains("disagree"));
    m.apply("env.A = '1'");
    assert!(m.read("~/.bashrc").contains("env.sh"));
    m.preflight(&["rollback"]).expect(0);
    assert_eq!(m.read("~/.profile"), "# mine\n");
}

#[test]
fn a_link_to_a_name_that_is_not_utf_8_stops_nothing_else() {
    let mut m = Machine::new();
    m.sh(r"cd; ln -s $(printf 'caf\351') .bashrc").expect(0);
    m.profile("env.A = '1'\nfiles.'~/other'.content = 'new'");
    m.declared(&["plan"]).expect(1);
    assert!(advice(&m.declared(&["apply"]).expect(1), "env").contains("not UTF-8"));
    assert_eq!(m.read("~/other"), "new");
}

#[test]
#[ignore = "needs root"]
fn capabilities_and_flags_are_kept() {
    throwaway(|| {
        let mut m = Machine::new();
        let _disk = Disk::mount(m.path("~"));
        // Version 2 of the attribute, with CAP_NET_BIND_SERVICE permitted.
        let capability: Vec<_> = [0x0200_0000u32, 1 << 10, 0, 0, 0].into_iter().flat_map(u32::to_le_bytes).collect();
        let files = [m.write("~/alone", "old"), m.write("~/linked", "old")];
        m.as_administrator("cd; ln linked twin; chattr +d alone linked");
        for file in &files {
            setxattr(file, "security.capability", &capability, XattrFlags::empty()).unwrap();
        }
        m.apply("files.'~/alone'.content = 'new'\nfiles.'~/linked'.content = 'new'");
        assert_eq!(
            files.map(|file| attribute(&file, "security.capability")),
            [(); 2].map(|()| Some(capability.clone()))
        );
        m.as_administrator("cd; test $(lsattr alone linked | cut -d' ' -f1 | grep -c d) = 2");
    });
}
