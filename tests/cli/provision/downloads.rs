use std::{thread::sleep, time::Duration};

use super::fixtures::{archive, serve};
use crate::support::{Machine, assert_same, http, sha256};

fn declared((url, sha256): (String, String), more: &str) -> String {
    format!("[files.'~/opt/tool']\nurl = '{url}'\nsha256 = '{sha256}'\n{more}")
}

#[test]
fn what_is_refused_leaves_nothing() {
    let (good, unpack) = (archive(&[("a", "fine")]), "unpack = true");
    let (url, hash) = serve(good.clone());
    for (source, more, cause) in [
        ((url.clone(), sha256(b"other")), "", hash.as_str()),
        ((url.clone(), sha256(b"other")), unpack, &hash),
        ((url.clone() + "-gone", hash.clone()), "", "404"),
        ((url.clone(), hash.clone()), "unpack = true\nstrip = 1", "nothing"),
        (serve(archive(&[("a", "fine"), ("../../escaped", "")])), unpack, "outside"),
        (serve(archive(&[(".preflight-unpacked", "")])), unpack, "holds a"),
        (serve(good[..good.len() / 2].into()), unpack, "damaged"),
        (serve(b"PK\x03\x04".into()), unpack, "not a zip"),
    ] {
        let mut machine = Machine::new();
        machine.profile(&declared(source, more));
        let before = machine.picture();
        machine.provision("apply").expect(1).has("file", "fail", cause);
        assert_same(&before, &machine.picture(), cause);
        assert!(!machine.path("~/.local/state/preflight/downloads").exists());
        assert!(machine.preflight(&["generations"]).stdout.contains("(failed)"));
    }
}

#[test]
fn a_new_archive_replaces_ours_and_never_a_folder_of_the_users() {
    let mut machine = Machine::new();
    machine.write("~/opt/tool/mine", "");
    let version =
        |name| declared(serve(archive(&[(name, "")])), "unpack = true\n[files.'~/opt/tool/rc']\ncontent = ''");
    machine.profile(&version("one"));
    assert_eq!(machine.provision("apply --disposable").expect(1).changed(), 0);
    machine.sh("rm ~/opt/tool/mine").expect(0);
    machine.provision("apply").expect(0);
    machine.write("~/opt/tool/added", "");
    machine.profile(&version("two"));
    assert_eq!(machine.provision("apply --offline").expect(1).changed(), 0);
    machine.provision("apply").expect(0);
    assert_eq!(
        machine
            .sh("cd ~/opt; echo */*")
            .stdout
            .split_whitespace()
            .filter(|path| path.starts_with("tool/"))
            .collect::<Vec<_>>(),
        ["tool/rc", "tool/two"]
    );
    assert!(machine.path("~/opt/tool.preflight-old/added").exists());
}

#[test]
fn a_dropped_download_is_put_back_and_an_import_may_be_overridden() {
    let mut machine = Machine::new();
    machine.write("~/opt/tool", "mine");
    machine.write("~/base.toml", declared(serve(b"theirs".into()), ""));
    for (profile, content) in [
        ("imports = ['./base.toml']", "theirs"),
        ("", "mine"),
        ("imports = ['./base.toml']\nfiles.'~/opt/tool'.content = 'ours'", "ours"),
    ] {
        machine.profile(profile);
        machine.provision("apply").expect(0);
        assert_eq!(machine.read("~/opt/tool"), content);
    }
}

#[test]
#[ignore = "needs GNU tar and xz"]
fn an_archive_comes_out_as_tar_itself_unpacks_it() {
    let mut machine = Machine::new();
    ["tar", "xz", "gzip", "diff"].iter().for_each(|name| machine.link(&which::which(name).unwrap()));
    let long = "long-".repeat(30);
    machine.sh(&format!("mkdir -p top/bin top/empty top/{long}; echo a >top/{long}/ä; ln top/{long}/ä top/hard; ln -s ../hard top/bin/soft")).expect(0);
    for flags in ["--xz --format=gnu", "--gzip --format=pax", "--format=pax --pax-option=comment=x"] {
        machine.sh(&format!("tar -c {flags} -f packed ./top")).expect(0);
        let source = (
            format!("file://{}", machine.path("packed").display()),
            sha256(&std::fs::read(machine.path("packed")).unwrap()),
        );
        machine.profile(&declared(source, "unpack = true\nstrip = 2"));
        assert_eq!(machine.provision("apply --offline").expect(0).changed(), 1);
        machine.sh("diff -r --no-dereference -x .preflight-unpacked -x .preflight-contents top ~/opt/tool").expect(0);
    }
}

#[test]
#[ignore = "hashes 65 MiB five times, which is slow in a debug build"]
fn a_file_too_large_for_the_journal_keeps_its_forerunner_beside_it() {
    let mut machine = Machine::new();
    machine.write("~/opt/tool", "mine");
    machine.profile(&declared(serve(vec![7; 65 << 20]), "mode = '0755'"));
    machine.provision("apply").expect(0);
    assert_eq!(machine.read("~/opt/tool.preflight-old"), "mine");
    assert_eq!(machine.sh("test -x ~/opt/tool; wc -c <~/opt/tool").stdout, format!("{}\n", 65 << 20));
    machine.profile(&declared(serve(vec![8; 3]), ""));
    machine.provision("apply").expect(0);
    assert_eq!(machine.read("~/opt/tool.preflight-old"), "mine");
    assert_eq!(machine.path("~/opt/tool.preflight-old.2").metadata().unwrap().len(), 65 << 20);
}

#[test]
fn an_unpacked_file_that_is_altered_or_gone_is_noticed() {
    let mut machine = Machine::new();
    let files = archive(&[("a", "one"), ("b", "two"), ("c", "three"), ("rc", "default")]);
    machine.profile(&format!("{}\n[files.'~/opt/tool/rc']\ncontent = 'ours'", declared(serve(files), "unpack = true")));
    machine.provision("apply").expect(0);
    machine.sh("cd ~/opt/tool; touch a added").expect(0);
    assert_eq!(machine.provision("check").status_of("file"), "pass");
    machine.sh("cd ~/opt/tool; printf TWO >b; rm c").expect(0);
    machine.provision("check").expect(0).has("file", "warn", "altered ~/opt/tool/b and ~/opt/tool/c.");
}

#[test]
fn a_slow_download_is_logged_in_bytes() {
    let url = http::serve(|_, out| {
        http::respond(out, "200 OK\ncontent-length: 4096", "x".repeat(1024));
        sleep(Duration::from_secs(5));
        let _ = out.write_all(&[b'x'; 3072]);
    });
    let mut machine = Machine::new();
    machine.profile(&declared((url, sha256(&[b'x'; 4096])), ""));
    let ran = machine.provision("apply").expect(0);
    assert!(ran.stderr.contains("/opt/tool, 1.0 KiB of 4.0 KiB") && !ran.stderr.contains(['\x1b', '\r']), "{ran:?}");
    assert!(!ran.stdout.contains("KiB of"), "{ran:?}");
}

#[test]
fn lock_fills_in_the_hash_for_each_processor_and_apply_holds_the_download_to_it() {
    let mut machine = Machine::new();
    let [ours, theirs] = ["linux-64", "linux-aarch64"].map(|name| machine.write(format!("~/{name}"), name));
    let [ours, theirs] = if cfg!(target_arch = "x86_64") { [ours, theirs] } else { [theirs, ours] };
    let entry =
        |path: &std::path::Path| format!("url.{} = 'file://{}'\n", path.file_name().unwrap().display(), path.display());
    machine.profile(&format!("[files.'~/tool']\n{}", entry(&theirs)));
    machine.provision("apply").expect(1).has("file", "fail", "no URL for linux-");
    machine.profile(&format!("[files.'~/tool']\n{}{}", entry(&ours), entry(&theirs)));
    machine.provision("apply").expect(1).has("file", "fail", "nor the lock has a sha256");
    assert!(machine.preflight(&["lock"]).expect(0).stdout.contains("2 downloads"));
    let lock = machine.read("~/preflight.lock");
    assert!(lock.contains(&sha256(b"linux-64")) && lock.contains(&sha256(b"linux-aarch64")), "{lock}");

    std::fs::write(&ours, "moved").unwrap();
    machine.preflight(&["lock"]).expect(0);
    machine.provision("apply --locked").expect(1).has("file", "fail", &sha256(b"moved"));
    machine.preflight(&["lock", "--update", &format!("file://{}", ours.display())]).expect(0);
    machine.provision("apply --locked").expect(0);
    assert_eq!(machine.read("~/tool"), "moved");
}

#[test]
#[ignore = "needs Info-ZIP"]
fn a_zip_comes_out_as_unzip_unpacks_it_and_no_link_leaves_it() {
    let mut machine = Machine::new();
    ["zip", "unzip", "diff"].iter().for_each(|name| machine.link(&which::which(name).unwrap()));
    machine.executable("top/bin/ä", "#!/bin/sh\n");
    let pack = |machine: &mut Machine, more: &str| {
        machine.sh(&format!("{more}; rm -f packed.zip; zip -qry packed.zip top")).expect(0);
        let packed = std::fs::read(machine.path("packed.zip")).unwrap();
        machine.profile(&declared(serve(packed), "unpack = true\nstrip = 1"));
    };
    pack(&mut machine, "mkdir top/empty; ln -s bin/ä top/soft");
    machine.provision("apply").expect(0);
    let compare = "unzip -qd out packed.zip && diff -r --no-dereference -x '.preflight-*' out/top ~/opt/tool";
    machine.sh(&format!("{compare} && ~/opt/tool/soft")).expect(0);
    pack(&mut machine, "ln -s ../.. top/away");
    machine.provision("apply").expect(1).has("file", "fail", "points outside");
}
