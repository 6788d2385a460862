use super::{fails, passes, warns};
use crate::provision::fixtures::{Mirror, Origin, Registry, archive, dpkg_status, hold_dpkg_lock, serve, use_system};
use crate::support::{Machine, Systemd};
use crate::tools::{Channel, answer, in_new_shells, with_shells};

/// Gives the command that has the real debconf ask a question, with standard input held open.
fn package_that_asks(m: &mut Machine) -> &'static str {
    use_system(m);
    m.as_administrator("echo debconf debconf/frontend select Dialog | debconf-set-selections; mkfifo /srv/input");
    m.executable("/srv/config", "#!/bin/sh\n. /usr/share/debconf/confmodule\ndb_input high pf/area\ndb_go\ntrue\n");
    m.write("/srv/config.templates", "Template: pf/area\nType: select\nChoices: a, b\nDescription: Which area?\n");
    m.profile("checks.'apt.ready'.installs = true");
    "/srv/config <>/srv/input"
}

faults! {
    tool_behind_another_copy: "tool" => |m| {
        Channel::new(m).publish("alpha", "1.0", &[]);
        with_shells(m);
        m.profile("tools.conda.alpha = '1'");
        m.preflight(&["apply", "--only", "tool"]).expect(0);
        m.executable("~/.nvm/bin/alpha", "#!/bin/sh\necho other");
        m.sh("echo 'PATH=~/.nvm/bin:$PATH' >>~/.bashrc; rm -r ~/.local/state").expect(0);
        fails().naming("~/.nvm/bin/alpha").then(|m| assert_eq!(in_new_shells(m, "alpha"), ["alpha 1.0"; 3]))
    };
    missing_tool: "tool" => |m| {
        Channel::new(m).publish("alpha", "1.0", &[]);
        m.profile("tools.conda.alpha = '1'");
        // A rollback leaves the tool in the store, and only takes it out of force.
        fails().then(|m| {
            assert_eq!(answer(m, "alpha"), "alpha 1.0");
            m.write("proved", "");
        })
    };
    missing_apt_package_without_apt: "package" => |m| {
        dpkg_status(m, &[("jq", "deinstall ok config-files")]);
        m.profile("packages.apt = ['jq']");
        fails().by_hand(|m| dpkg_status(m, &[("jq", "hold ok installed")]))
    };
    #[root]
    missing_apt_package: "package" => |m| {
        Mirror::new(m).publish(&[("pf-tool", "1", "")]);
        m.profile("packages.apt = ['pf-tool']");
        fails().not_undone().then(|m| assert_eq!(m.sh("pf-tool").stdout, "1\n"))
    };
    #[root]
    missing_npm_package: "package" => |m| {
        let registry = Registry::new(m);
        registry.publish("@pf/tool", "1.2.3", "");
        m.profile("packages.npm.'@pf/tool' = '1'");
        fails().not_undone().keeping(registry).then(|m| assert_eq!(m.sh("tool").stdout, "1.2.3\n"))
    };
    npm_package_without_its_native_part: "package" => |m| {
        let optional = r#"{"tool-linux-x64": "1", "tool-linux-arm64": "1"}"#;
        let manifest = format!(r#"{{"version": "1.0.0", "optionalDependencies": {optional}}}"#);
        m.write("~/npm/lib/node_modules/tool/package.json", manifest);
        m.profile("packages.npm.tool = '1'");
        let parts = "~/npm/lib/node_modules/tool/node_modules/tool-linux";
        m.program("npm", &format!("[ $1 = prefix ] || mkdir -p {parts}-x64 {parts}-arm64; echo ~/npm"));
        fails().naming("not whole").not_undone()
    };
    #[root]
    missing_user: "user" => |m| {
        m.profile("run.user = 'agent'");
        fails().not_undone().then(|m| assert_eq!(m.sh("/usr/bin/stat -c %U /home/agent").stdout, "agent\n"))
    };
    #[root]
    home_of_another: "user" => |m| {
        m.sh("/usr/sbin/useradd agent; mkdir /home/agent").expect(0);
        m.profile("run.user = 'agent'");
        fails().by_hand(|m| drop(m.sh("/bin/chown -R agent: /home/agent").expect(0)))
    };
    #[root]
    stopped_service: "service" => |m| {
        let systemd = Systemd::boot(m);
        m.write("/etc/systemd/system/app.service", "[Service]\nExecStart=sh -c 'touch /run/started; exec sleep 1d'\n");
        m.profile("services.app = {}\nchecks.service.settle = '200ms'");
        fails().naming("not running").not_undone().keeping(systemd).then(|m| assert!(m.path("/run/started").exists()))
    };
    missing_clone: "repo" => |m| {
        let origin = Origin::new(m);
        m.profile(&origin.declared("rev = 'v1'"));
        fails().not_undone().then(|m| assert_eq!(m.read("~/repo/file"), "1\n"))
    };
    clone_with_commits_on_its_branch: "repo" => |m| {
        let origin = Origin::new(m);
        m.sh("git clone -q ~/origin ~/repo; git -C ~/repo commit -qm mine --allow-empty").expect(0);
        m.profile(&origin.declared("rev = 'main'"));
        passes()
    };
    clone_of_another_origin: "repo" => |m| {
        let origin = Origin::new(m);
        m.sh("git clone -q ~/origin ~/fork; git clone -q ~/fork ~/repo").expect(0);
        m.profile(&origin.declared(""));
        fails().naming("fork").disposable().not_undone()
    };
    stale_download: "file" => |m| {
        m.write("~/bin/tool", "old");
        let (url, sha256) = serve(b"new".into());
        m.profile(&format!("files.'~/bin/tool' = {{ url = '{url}', sha256 = '{sha256}', mode = '0755' }}"));
        fails().naming("sha256")
    };
    missing_archive: "file" => |m| {
        let (url, sha256) = serve(archive(&[("go/bin/go", "gopher")]));
        m.profile(&format!("files.'~/opt/go' = {{ url = '{url}', sha256 = '{sha256}', unpack = true, strip = 1 }}"));
        fails().not_undone().then(|m| assert_eq!(m.read("~/opt/go/bin/go"), "gopher"))
    };
    missing_login: "file" => |m| {
        m.write("~/login", "a long token\n");
        m.profile("files.'~/.codex/auth.json'.secret.file = 'login'");
        fails().then(|m| assert_eq!(m.read("~/.codex/auth.json"), "a long token\n"))
    };
    held_dpkg_lock: "apt.ready" => |m| {
        dpkg_status(m, &[]);
        let lock = hold_dpkg_lock(&m.root().join("dpkg"));
        warns().naming("lock-frontend").by_hand(|_| drop(lock))
    };
    #[root]
    package_that_asks_a_question: "apt.ready" => |m| {
        let ask = package_that_asks(m);
        m.sh(&format!("timeout 3 {ask}")).expect(124);
        fails().disposable().then(move |m| drop(m.sh(&format!(". ~/.profile; {ask}")).expect(0)))
    };
    #[root]
    question_asked_behind_sudo: "apt.ready" => |m| {
        package_that_asks(m);
        m.as_administrator("chown -hR 54321 ..");
        m.set("DEBIAN_FRONTEND", "noninteractive");
        m.through = Some("exec /usr/bin/setpriv --reuid=54321 \"$@\"".into());
        fails().by_hand(|m| m.as_administrator("echo debconf debconf/frontend select Noninteractive | debconf-set-selections"))
    };
    #[root]
    interrupted_dpkg: "apt.ready" => |m| {
        let mirror = Mirror::new(m);
        mirror.publish(&[("pf-tool", "1", "Depends: pf-lib"), ("pf-lib", "1", "")]);
        m.sh("dpkg --unpack /srv/mirror/pf-tool_1.deb").expect(0);
        warns().disposable().not_undone().then(|m| assert_eq!(m.sh("dpkg --audit; pf-lib").stdout, "1\n"))
    };
}
