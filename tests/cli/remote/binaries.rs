//! The binary that is sent.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use super::{Lab, link, note, read, sh};
use crate::support::{Disk, Machine, Ran, Sshd, binary, sha256, throwaway};

const CACHE: &str = "/root/.cache/preflight";

#[test]
#[ignore = "needs root and sshd"]
fn it_is_sent_once_and_again_if_it_is_damaged() {
    throwaway(|| {
        let (lab, bytes) = (Lab::new(), fs::read(binary()).unwrap());
        sh(&format!("mkdir -p {CACHE}/bin; cd {CACHE}/bin; for n in 1 2 3 4 5; do touch -d 2020-01-0$n old$n; done"));
        let copy = Path::new(CACHE).join("bin").join(sha256(&bytes));
        let run = || {
            lab.run(&["-H", "vm"]).expect(1);
            assert!(fs::read(&copy).unwrap() == bytes);
            copy.metadata().unwrap().modified().unwrap()
        };
        assert_eq!(run(), run());
        assert_eq!(fs::metadata(CACHE).unwrap().mode() & 0o777, 0o700);
        assert_eq!(sh(&format!("cd {CACHE}/bin; echo old*")), "old3 old4 old5\n");

        // Another program, of the same size and time.
        let copy = copy.display();
        sh(&format!("printf '#!/bin/sh\ntouch /root/ran; exit\n' 1<>{copy}; touch -r {CACHE}/bin/old5 {copy}"));
        run();
        assert!(!Path::new("/root/ran").exists());
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn it_is_compressed_for_a_host_whose_gzip_works() {
    throwaway(|| {
        let (lab, size) = (Lab::with_gzip(Sshd::start()), binary().metadata().unwrap().len() as usize);
        let sent = link::count(&lab);
        let first_contact = || {
            lab.run(&["-H", "far"]).expect(1);
            sh(&format!("cmp {} {CACHE}/bin/*; rm -r {CACHE}", binary().display()));
            sent()
        };
        assert!(first_contact() < size / 2);
        sh("rm $(command -v gzip)");
        assert!(first_contact() > size);
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn one_that_cannot_run_there_changes_nothing() {
    throwaway(|| {
        let lab = Lab::new();
        sh("cd /tmp; echo 'int f(void) { return 0; }' | cc -xc -shared -o libnewer.so -
            echo 'int f(void); int main(void) { return f(); }' | cc -xc -o dynamic - -L. -lnewer");
        let error = lab.error(&["apply", "-H", "vm", "--binary", "/tmp/dynamic"]);
        assert!(
            ["/tmp/dynamic cannot run", "libnewer.so", "static"].iter().all(|part| error.contains(part)),
            "{error}"
        );

        lab.here.executable("/usr/local/bin/uname", "#!/bin/sh\necho Linux riscv64");
        let error = lab.error(&["apply", "-H", "vm"]);
        assert!(error.contains("processor is riscv64") && error.contains("--binary FILE"), "{error}");

        // Of several, the one for its processor is sent. This kernel then has its say.
        let mut foreign = fs::read("/tmp/dynamic").unwrap();
        foreign[18..20].copy_from_slice(&243u16.to_le_bytes());
        fs::write("/tmp/foreign", foreign).unwrap();
        let error = lab.error(&["apply", "-H", "vm", "--binary", "/tmp/dynamic", "--binary", "/tmp/foreign"]);
        assert!(error.contains("/tmp/foreign cannot run"), "{error}");
        assert_eq!(sh("find /root -type f"), "");

        fs::remove_file("/usr/local/bin/uname").unwrap();
        let another = lab.here.write("another", [fs::read(binary()).unwrap(), b"build".into()].concat());
        lab.run(&["apply", "-H", "vm", "--binary", "another"]).expect(0);
        assert_eq!(note("/root"), "ready");
        sh(&format!("cmp {} {CACHE}/bin/*", another.display()));
    });
}

#[test]
fn it_refuses_a_caller_of_another_version_whatever_that_asks() {
    for arguments in [&["bridge", "99.0.0", "apply", "31000"][..], &["bridge", "99.0.0", "apply", "31s", "more"]] {
        let refusal = Machine::new().preflight(arguments).expect(2).stderr;
        assert!(refusal.contains("its caller is another version"), "{refusal}");
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn half_of_one_is_not_kept() {
    throwaway(|| {
        let (lab, disk) = (Lab::with_gzip(Sshd::start()), Disk::mount("/root/.cache"));
        sh(&format!("truncate -s -1M {}", disk.fill().display()));
        assert!(lab.error(&["apply", "-H", "vm"]).contains("No space left"));
        assert_eq!(sh(&format!("ls {CACHE}/bin")), "");
    });
}

/// A static glibc crashes in such modules.
#[test]
#[ignore = "needs root and strace"]
fn it_looks_up_names_without_nss_modules() {
    throwaway(|| {
        let mut machine = Machine::new();
        fs::write("/etc/nsswitch.conf", "hosts: files myhostname dns\n").unwrap();
        machine.profile("quota.q = { requests = 1, window = '1m', store = 'redis://absent.invalid' }");
        let mut strace = machine.command("/usr/bin/strace");
        Ran::of(strace.args(["-f", "-o/tmp/calls"]).arg(binary()).args(["quota", "status", "q"])).expect(2);
        assert!(read("/tmp/calls").contains("/etc/hosts") && !read("/tmp/calls").contains("libnss_myhostname"));
    });
}
