//! The commands, when all goes well.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use super::{Lab, account, note, read, sh};
use crate::support::{Machine, Ran, Sshd, throwaway};

#[test]
#[ignore = "needs root and sshd"]
fn a_host_is_checked_changed_and_put_back() {
    throwaway(|| {
        let mut lab = Lab::new();
        assert_eq!(lab.hosts(1, &["check", "-H", "vm"])[0]["findings"][0]["id"], "file");
        assert!(lab.run(&["plan", "-H", "vm"]).stdout.contains("+ ready"));
        assert!(!Path::new("/root/note").exists());
        assert_eq!(lab.hosts(0, &["apply", "-H", "vm"])[0]["changed"], 1);
        assert!(note("/root") == "ready" && !lab.here.path("~/note").exists());

        let before = lab.sshd.log().len();
        assert_eq!(lab.hosts(0, &["apply", "-H", "vm", "-H", "vm"])[0]["changed"], 0);
        let log = &lab.sshd.log()[before..];
        assert_eq!([log.matches("Accepted publickey").count(), log.matches("Starting session").count()], [1, 1]);

        // The host remembers its profile.
        lab.here.env.remove("PREFLIGHT_PROFILE");
        assert_eq!(lab.hosts(0, &["-H", "vm"])[0]["profile"]["name"], "profile");
        assert_eq!(lab.hosts(0, &["generations", "-H", "vm"])[0]["generations"][0]["files"][0], "/root/note");
        lab.run(&["rollback", "-H", "vm"]).expect(0);
        assert!(!Path::new("/root/note").exists());
        assert_eq!(lab.hosts(0, &["gc", "--keep", "1", "-H", "vm"])[0]["removed"]["generations"][0], 1);
        assert!(lab.run(&["init", "-", "-H", "vm"]).expect(0).stdout.contains("[programs]"));

        lab.here
            .sh("mkdir -p tree/empty; echo : >tree/tool; chmod 755 tree/tool; yes | head -c 9000 >tree/large")
            .expect(0);
        lab.here.write("folder.toml", "files.'~/copy'.source = 'tree'");
        lab.run(&["apply", "-p", "./folder.toml", "-H", "vm"]).expect(0);
        assert_eq!(sh("cd /root/copy; ls -F; wc -c <large"), "empty/\nlarge\ntool*\n9000\n");

        // One that has none is not given `auto` while a preflight.toml lies here.
        account("new", "sh");
        lab.here.write("preflight.toml", "");
        assert!(lab.error(&["apply", "-H", "new@vm"]).contains("-p ./preflight.toml"));
        assert_eq!(fs::read_dir(&lab.here.env["TMPDIR"]).unwrap().count(), 0);
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn secrets_and_each_hosts_variables_travel_as_text() {
    throwaway(|| {
        let mut lab = Lab::new();
        let homes = ["ann", "bob"].map(|name| account(name, "sh"));
        lab.here.write("~/note.j2", "{{ a }}|{{ b }}|{{ c }}");
        lab.here.set("SOURCE", "h0rse's $(battery)");
        lab.here.profile(
            r#"
            vars = { a = "profile", b = "profile", c = "profile" }
            files."~/note".template = "note.j2"
            secrets.KEY = { env = "SOURCE" }
            commands.look.check = "cat /proc/[0-9]*/cmdline >~/arguments; echo $KEY; false"
            "#,
        );
        lab.here.write("hosts", "\u{feff}# ours\r\nann@vm a='$(touch x) \"`id`\"' c=file\r\nssh://bob@vm b=it\\'s\r\n");
        let ran = lab.run(&["apply", "--hosts", "hosts", "--var", "c=flag"]).expect(1);
        assert_eq!(note("/home/ann"), "$(touch x) \"`id`\"|profile|flag");
        assert_eq!(note("/home/bob"), "profile|it's|flag");
        assert!(!format!("{ran:?}").contains("h0rse"), "{ran:?}");
        for home in homes {
            let stored = home.join(".config/preflight/secrets/KEY");
            assert_eq!(
                (read(&stored), stored.metadata().unwrap().mode() & 0o777),
                ("h0rse's $(battery)".into(), 0o600)
            );
            assert!(read(home.join("arguments")).contains("bridge") && !read(home.join("arguments")).contains("h0rse"));
        }
        assert_eq!(sh("grep -rl h0rse /home | wc -l"), "2\n");
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn hosts_take_turns_and_those_alike_are_shown_once() {
    throwaway(|| {
        // It turns away a second login while one is under way, as a busy jump host does.
        let mut lab = Lab::with(Sshd::with("MaxStartups 1"));
        // Each waits for a second one to have come, and counts those at work.
        lab.here.profile(
            r#"
            [commands.slow]
            timeout = "1m"
            check = """
            touch ~/came.$$ ~/working.$$; until [ $(ls ~/came.* | wc -l) -ge 2 ]; do sleep 0.05; done
            ls ~/working.* | wc -l >>~/counts; sleep 0.3; rm ~/working.$$; echo It took $$ms.; false"""
            "#,
        );
        lab.here.write("hosts", "a x=1\nb x=2\n-c\nd\ne\n");
        let ran = lab.run(&["--hosts", "hosts", "--parallel", "2"]).expect(2);
        assert_eq!(read("/root/counts").lines().max(), Some("2"));
        let lines: Vec<_> = ran.stdout.lines().collect();
        assert!(lines[0].ends_with("(3 variants) on a, b, d and e as root, with the times and sizes of a"), "{ran:?}");
        assert_eq!(ran.stdout.matches("FAIL").count(), 1);
        assert!(lines[lines.len() - 1].starts_with("0 of 5 hosts ready, 1 with an error. 4 failed"), "{ran:?}");
    });
}

#[test]
fn bad_input_is_refused_before_any_host_is_contacted() {
    let machine = Machine::new();
    machine.program("ssh", "touch ~/contacted");
    machine.write("empty", "# none yet\n");
    machine.write("two", "a\nb c\n");
    for (arguments, message) in [
        ("apply --hosts empty", "empty names no host"),
        ("--hosts two", "two: line 2: word 2 is not NAME=VALUE"),
        ("--hosts absent", "cannot read absent"),
        ("-H a -p ./absent.toml", "there is no profile"),
        ("-H a --ssh-config absent", "there is no ssh configuration"),
        ("-H a --binary two", "two is not a Linux executable"),
        ("-H a --parallel 0", "--parallel"),
        ("-H a --host-timeout 1s", "at least 2s"),
        ("apply --sudo", "--sudo is for"),
    ] {
        let ran = machine.preflight(&arguments.split(' ').collect::<Vec<_>>()).expect(2);
        assert!(ran.stderr.contains(message), "{ran:?}");
    }
    for name in ["", "-oProxyCommand=id", "-x@vm", "me@-x", "$(id)", "a'b", "a b", "`id`@vm"] {
        let ran = machine.preflight(&[&format!("--host={name}")]).expect(2);
        assert!(ran.stdout.contains("not a host's name"), "{ran:?}");
    }
    assert!(!machine.path("~/contacted").exists());
    let piped = Ran::of(machine.command("bash").args(["-c", "preflight --hosts <(echo vm)"])).expect(2);
    assert!(machine.path("~/contacted").exists(), "{piped:?}");
}

#[test]
#[ignore = "needs root and sshd"]
fn large_sources_reach_the_host_and_stay_out_of_its_record() {
    throwaway(|| {
        let mut lab = Lab::new();
        let sources = [1, 2].map(|step| (0..3 << 20).map(|at| (at * step) as u8).collect::<Vec<_>>());
        lab.here.write("~/one", &sources[0]);
        lab.here.write("~/two", &sources[1]);
        lab.here.profile("[files]\n'~/a'.source = 'one'\n'~/b'.source = 'two'\n'~/c'.source = 'one'");
        lab.run(&["apply", "-H", "vm"]).expect(0);
        assert!(fs::metadata("/root/.local/state/preflight/applied.json").unwrap().len() < 10_000);

        sh("rm /root/b");
        lab.here.env.remove("PREFLIGHT_PROFILE");
        lab.here.sh("rm ~/profile.toml").expect(0);
        lab.run(&["apply", "-H", "vm"]).expect(0);
        for (name, source) in [("a", 0), ("b", 1), ("c", 0)] {
            assert!(fs::read(format!("/root/{name}")).unwrap() == sources[source], "{name}");
        }
    });
}
