//! `[services]`, against a real systemd.

use serde_json::Value;

use super::fixtures::use_system;
use crate::support::{Machine, Ran, Systemd, binary, throwaway};

const QUICK: &str = "checks.service = { settle = '300ms', stable = '2s', wait = '30s' }\n";
const INSTALL: &str = "[Install]\nWantedBy=multi-user.target\n";

/// A daemon that copies its configuration to `/run/app.seen` as it starts, and dies if that says so.
const APP: &str =
    "[Service]\nExecStart=sh -c 'cat /etc/app.conf >/run/app.seen; ! grep fatal /run/app.seen && exec sleep 1d'\n";

fn booted() -> (Machine, Systemd) {
    let mut machine = Machine::new();
    use_system(&mut machine);
    let systemd = Systemd::boot(&mut machine);
    (machine, systemd)
}

fn run(machine: &Machine, command: &str) -> Ran {
    machine.preflight(&[command, "--only", "service,file,command", "--format", "json"])
}

fn unit(machine: &Machine, name: &str, text: &str) {
    machine.write(format!("/etc/systemd/system/{name}"), text);
}

#[track_caller]
fn says(ran: &Ran, subject: &str, status: &str, words: &str) -> Value {
    let finding = ran.findings("service").into_iter().find(|finding| finding["subject"] == subject).unwrap_or_default();
    assert!(
        finding["status"] == status && finding.to_string().contains(words),
        "{subject}: {finding:#}\n{}",
        ran.stdout
    );
    finding
}

#[test]
#[ignore = "needs root and systemd"]
fn a_service_follows_its_files_through_applies_hand_edits_and_rollbacks() {
    throwaway(|| {
        let (mut machine, systemd) = booted();
        let declare = |machine: &mut Machine, config: &str| {
            machine.profile(&format!(
                "{QUICK}files.'/etc/systemd/system/app.service'.content = '''{APP}{INSTALL}'''
                 files.'/etc/app.conf'.content = '{config}'
                 services.app.restart_on = ['/etc/app.conf', '/etc/app.d']"
            ));
        };
        let seen = || systemd.sh("systemctl is-active --quiet app; cat /run/app.seen").expect(0).stdout;
        declare(&mut machine, "one");
        run(&machine, "apply").expect(0);
        assert_eq!(seen(), "one");
        systemd.sh("systemctl is-enabled app; touch /etc/unrelated").expect(0);
        assert_eq!(run(&machine, "apply").expect(0).changed(), 0);

        // An apply that ended before its last stage.
        declare(&mut machine, "two");
        machine.preflight(&["apply", "--only", "file"]).expect(0);
        says(&run(&machine, "check"), "app running", "fail", "/etc/app.conf");
        run(&machine, "apply").expect(0);
        assert_eq!(seen(), "two");

        declare(&mut machine, "fatal mistake");
        says(&run(&machine, "apply").expect(1), "app running", "fail", "fatal mistake");
        assert!(machine.preflight(&["rollback"]).expect(0).stdout.contains("restart app.service"));
        assert_eq!(seen(), "two");

        declare(&mut machine, "two");
        let drop_in = "/etc/systemd/system/app.service.d";
        systemd.sh(&format!("mkdir -p /etc/app.d/a {drop_in}; printf '[Service]\nNice=7' >{drop_in}/a.conf")).expect(0);
        run(&machine, "apply").expect(0);
        systemd.sh("test $(nice=$(systemctl show -P MainPID app); cut -d' ' -f19 /proc/$nice/stat) = 7").expect(0);
        for (edit, path) in [
            ("touch -d 2001-01-01 /etc/app.d/a/old".into(), "/etc/app.d"),
            ("rm -r /etc/app.d".into(), "/etc/app.d"),
            (format!("rm -r {drop_in}; systemctl daemon-reload"), drop_in),
        ] {
            systemd.sh(&edit).expect(0);
            says(&run(&machine, "check"), "app running", "fail", path);
        }

        let notes = machine.preflight(&["rollback", "0"]).expect(0).stdout;
        assert!(notes.contains("stop app.service") && notes.contains("Not undone: enable app.service"), "{notes}");
        systemd.sh("systemctl is-active app").expect(3);
    });
}

#[test]
#[ignore = "needs root and systemd"]
fn each_kind_of_unit_gets_its_own_answer() {
    throwaway(|| {
        let (mut machine, systemd) = booted();
        let daemon = "[Service]\nExecStart=sleep 1d\n";
        let once = "[Service]\nType=oneshot\nExecStart=sh -c 'echo >>/run/%N.runs'\n";
        let socket = "[Install]\nWantedBy=sockets.target\n[Socket]\nListenStream=/run/door.";
        for (name, text) in [
            ("static.service", daemon.into()),
            ("real.service", format!("{daemon}{INSTALL}Alias=other.service\n")),
            ("each@.service", format!("{daemon}{INSTALL}")),
            ("door.service", daemon.into()),
            ("door.socket", format!("{socket}one\n")),
            ("tick.service", once.into()),
            ("tick.timer", "[Timer]\nOnActiveSec=1d\n[Install]\nWantedBy=timers.target\n".into()),
            ("once.service", format!("{once}{INSTALL}")),
            ("kept.service", format!("{once}RemainAfterExit=yes\n{INSTALL}")),
            ("late.service", format!("{daemon}ExecStartPre=test -e /run/built\n{INSTALL}")),
        ] {
            unit(&machine, name, &text);
        }
        machine.profile(&format!(
            "{QUICK}commands.build = {{ check = 'test -e /run/built', fix = 'touch /run/built' }}
             [services]
             static = {{}}\nother = {{}}\n'each@a' = {{}}\n'door.socket' = {{}}\n'tick.timer' = {{}}\nonce = {{}}\nkept = {{}}
             late.after = ['build']"
        ));
        run(&machine, "apply").expect(0);
        assert_eq!(run(&machine, "apply").expect(0).changed(), 0);
        let state = "for unit in real each@a door.socket tick.timer kept late; do
                       systemctl is-enabled $unit; systemctl is-active $unit
                     done; systemctl is-active static; test $(cat /run/*.runs | wc -l) = 2";
        systemd.sh(state).expect(0);

        // A socket moves even while its service runs.
        systemd.sh("systemctl start door.service").expect(0);
        unit(&machine, "door.socket", &format!("{socket}two\n"));
        run(&machine, "apply").expect(0);
        systemd.sh("test -S /run/door.two; systemctl is-active door.service").expect(0);

        let dying = |seconds| format!("[Service]\nExecStart=sh -c 'sleep {seconds}; echo last words of %N; exit 3'\n");
        for (name, text) in [
            ("dies", dying("0.1")),
            ("loops", format!("{}Restart=always\n", dying("0"))),
            ("limps", format!("{}Restart=always\nRestartSec=0\n[Unit]\nStartLimitIntervalSec=0\n", dying("0.8"))),
            ("quits", "[Service]\nExecStart=true\n".into()),
            ("unfit", format!("{daemon}[Unit]\nConditionPathExists=/nowhere\n{INSTALL}")),
            ("broken", "[Service]\nType=simple\n".into()),
            ("stray", once.into()),
        ] {
            unit(&machine, &format!("{name}.service"), &text);
        }
        systemd.sh("systemctl mask --no-reload masked; systemctl start limps; sleep 0.9").expect(0);
        let names = ["dies", "loops", "limps", "quits", "unfit", "broken", "stray", "masked", "unknown"];
        machine.profile(&format!("{QUICK}{}", names.map(|name| format!("services.{name} = {{}}\n")).concat()));
        let ran = run(&machine, "apply").expect(1);
        for (subject, words) in [
            ("dies running", "last words of dies"),
            ("loops running", "last words of loops"),
            ("limps running", "last words of limps"),
            ("quits running", "not running"),
            ("unfit running", "conditions"),
            ("broken running", "bad-setting"),
            ("stray running", "RemainAfterExit"),
            ("masked", "systemctl unmask"),
            ("unknown", "no unit unknown.service"),
        ] {
            says(&ran, subject, "fail", words);
        }
        assert!(ran.stdout.contains("systemctl disable --now late"), "{}", ran.stdout);
    });
}

#[test]
#[ignore = "needs root and systemd"]
fn no_wait_is_endless_and_a_copy_never_reaches_the_real_systemd() {
    throwaway(|| {
        let (mut machine, systemd) = booted();
        let daemon = "[Service]\nExecStart=sleep 1d\n";

        // As under cloud-init, preflight runs in a service that the declared one is ordered after, by way of a target.
        unit(&machine, "set-up.target", "[Unit]\nAfter=first-boot.service\n");
        unit(&machine, "last.service", &format!("[Unit]\nWants=set-up.target\nAfter=set-up.target\n{daemon}{INSTALL}"));
        machine.write("/srv/boot.toml", format!("{QUICK}services.last = {{}}"));
        let apply = format!("{} apply --only service -p /srv/boot.toml", binary().display());
        unit(&machine, "first-boot.service", &format!("[Service]\nType=oneshot\nUser=root\nExecStart={apply}\n"));
        systemd.sh("systemctl start first-boot || { journalctl -u first-boot; false; }").expect(0);
        machine.set("PREFLIGHT_PROFILE", "/srv/boot.toml");
        run(&machine, "check").expect(0);

        unit(&machine, "hangs.service", &format!("{daemon}Type=notify\n"));
        machine.profile("checks.service.wait = '200ms'\nservices.hangs = {}");
        says(&run(&machine, "apply").expect(1), "hangs running", "fail", "still at work");

        unit(&machine, "copy.service", &format!("{daemon}{INSTALL}"));
        machine.profile("services.copy = {}\ncommands.sign = { check = 'test -d /run/systemd/system', fix = 'mkdir /run/systemd/system' }");
        says(&run(&machine, "converge").expect(0), "copy running", "warn", "Excused");
        systemd.sh("! systemctl is-active copy && ! systemctl is-enabled copy").expect(0);
    });
}

#[test]
#[ignore = "needs root and systemd"]
fn without_a_running_systemd_a_unit_is_enabled_and_not_observed() {
    throwaway(|| {
        let mut machine = Machine::new();
        use_system(&mut machine);
        unit(&machine, "app.service", &format!("{APP}{INSTALL}"));
        machine.profile("services.app = {}");
        let ran = run(&machine, "apply").expect(1);
        says(&ran, "app", "pass", "enabled");
        says(&ran, "app running", "unknown", "not observed");
        assert!(machine.path("/etc/systemd/system/multi-user.target.wants/app.service").exists());
        machine.profile("services.app = {}\nchecks.service.image = true");
        assert_eq!(run(&machine, "apply").expect(0).changed(), 0);
    });
}

#[test]
#[ignore = "needs root and systemd"]
fn one_apply_builds_a_service_starts_it_and_then_uses_it() {
    throwaway(|| {
        let (mut machine, _systemd) = booted();
        unit(&machine, "app.service", &format!("{APP}{INSTALL}"));
        machine.profile(&format!(
            "{QUICK}services.app.after = ['build']
             commands.build = {{ check = 'test -s /etc/app.conf', fix = 'echo built >/etc/app.conf' }}
             commands.use = {{ check = 'test -e ~/used', fix = 'systemctl is-active app >~/used' }}"
        ));
        run(&machine, "apply").expect(0);
        assert_eq!(machine.read("~/used"), "active\n");
    });
}

#[test]
#[ignore = "needs root and systemd"]
fn every_link_on_the_way_to_a_services_file_counts() {
    throwaway(|| {
        let (mut machine, systemd) = booted();
        unit(&machine, "app.service", &format!("{APP}{INSTALL}"));
        let releases = "cd /srv; mkdir one two conf; echo one >one/c; echo two >two/c
                        ln -s ../current/c conf/c; ln -s /srv/conf/c /etc/app.conf";
        systemd.sh(releases).expect(0);
        let seen = || systemd.sh("cat /run/app.seen").expect(0).stdout;
        for (path, release) in
            [("/srv/current/c", "one"), ("/srv/current/c", "two"), ("/srv/conf", "one"), ("/etc/app.conf", "two")]
        {
            machine.profile(&format!(
                "{QUICK}files.'/srv/current'.link = '{release}'\nservices.app.restart_on = ['{path}']"
            ));
            run(&machine, "apply").expect(0);
            assert_eq!(seen().trim(), release, "{path}");
        }
        machine.preflight(&["rollback"]).expect(0);
        assert_eq!(seen(), "one\n");

        machine.profile(&format!("{QUICK}files.'/srv/current'.link = 'one'\nservices.app.restart_on = ['/usr/typo']"));
        says(&run(&machine, "apply").expect(0), "app running", "warn", "/usr/typo");
    });
}

#[test]
#[ignore = "needs root, systemd and sshd"]
fn sshd_is_not_restarted_into_a_configuration_that_it_refuses() {
    throwaway(|| {
        let (mut machine, systemd) = booted();
        unit(&machine, "ssh.service", "[Service]\nExecStart=sleep 1d\n");
        machine.profile(&format!("{QUICK}services.ssh.restart_on = ['/etc/ssh/sshd_config']"));
        run(&machine, "apply").expect(0);
        let pid = || systemd.sh("systemctl show -p MainPID ssh").expect(0).stdout;
        let first = pid();
        machine.write("/etc/ssh/sshd_config", "Bogus yes\n");
        says(&run(&machine, "apply").expect(1), "ssh running", "fail", "left running");
        assert_eq!(pid(), first);
    });
}
