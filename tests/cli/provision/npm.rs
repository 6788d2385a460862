//! The real npm, with a registry on loopback.

use std::{path::Path, process::Stdio, time::Duration};

use super::fixtures::Registry;
use crate::support::{Machine, binary, eventually, throwaway, tools};

#[test]
#[ignore = "needs root and npm"]
fn the_folder_read_from_files_is_the_one_that_npm_names() {
    throwaway(|| {
        let mut machine = Machine::new();
        Registry::new(&mut machine);
        machine.profile("packages.npm.absent = '1'");
        let agree = |machine: &Machine| {
            let said = machine.sh("npm prefix --global").expect(0).stdout;
            let prefix = said.trim().replace(machine.path("~/").to_str().unwrap().trim_end_matches('/'), "~");
            let message = format!("not installed in {prefix}/lib/node_modules,");
            machine.provision("check").expect(1).has("package", "fail", &message);
        };
        agree(&machine);
        machine.sh("f=$(npm config get globalconfig); mkdir -p ${f%/*}; echo prefix=/opt/global >$f").expect(0);
        agree(&machine);
        for npmrc in
            ["; prefix=/no\r\nprefix = \"${HOME}/a b\"\r\n", "prefix=~/c\n", "prefix=/d ; why\n", "prefix=${TMPDIR}"]
        {
            machine.write("~/.npmrc", npmrc);
            agree(&machine);
        }
        machine.set("NPM_CONFIG_PREFIX", "/opt/variable");
        agree(&machine);
    });
}

#[test]
#[ignore = "needs root and npm"]
fn an_install_that_is_killed_in_its_script_does_not_pass_for_done() {
    throwaway(|| {
        let mut machine = Machine::new();
        let registry = Registry::new(&mut machine);
        registry.publish("@pf/tool", "1.0.0", "");
        machine.profile("packages.npm.'@pf/tool' = '1'");
        machine.provision("apply").expect(0);
        registry.publish("@pf/tool", "2.0.0", "if mkdir /srv/reached; then sleep 600; fi; touch /srv/built");
        machine.profile("packages.npm.'@pf/tool' = '2'");
        let mut command = machine.command(binary());
        let mut apply = command.args(["apply", "--only", "package"]).stdout(Stdio::null()).spawn().unwrap();
        assert!(eventually(Duration::from_secs(100), || Path::new("/srv/reached").exists()));
        apply.kill().and_then(|()| apply.wait()).unwrap();
        machine.provision("check").expect(1);
        machine.provision("apply").expect(0);
        assert_eq!(machine.sh("test -e /srv/built; tool").expect(0).stdout, "2.0.0\n");

        machine.profile("packages.npm.'@pf/tool' = '3'");
        machine.provision("apply").expect(1).has("package", "fail", "ETARGET");
        machine.profile("packages.npm.'@pf/tool' = '2'");
        machine.provision("check").expect(0);
    });
}

#[test]
#[ignore = "needs root and npm"]
fn a_package_that_is_altered_after_its_install_is_noticed() {
    throwaway(|| {
        let mut machine = Machine::new();
        let registry = Registry::new(&mut machine);
        registry.publish("tool", "1.0.0", "true");
        machine.profile("packages.npm.tool = '1'");
        machine.provision("apply").expect(0).has("package", "pass", "1.0.0");
        machine.sh("echo exit 1 >>\"$(command -v tool)\"").expect(0);
        let ran = machine.provision("check").expect(0).has("package", "warn", "tool/run");
        assert!(ran.findings("package")[0]["fix"]["summary"].as_str().unwrap().contains("out of the way"));
        machine.sh("rm -r $(npm root --global)/tool").expect(0);
        machine.provision("apply").expect(0).has("package", "pass", "1.0.0");
    });
}

#[test]
#[ignore = "needs root, npm 11 and npm 12"]
fn a_placeholder_is_replaced_under_npm_11_and_12_with_and_without_a_lock() {
    throwaway(|| {
        for (folder, major) in [("node", "11."), ("npm-12", "12.")] {
            let mut machine = Machine::new();
            let registry = Registry::new(&mut machine);
            machine.link(&tools().join("node/bin/node"));
            machine.link(&tools().join(folder).join("bin/npm"));
            machine.set("NPM_CONFIG_PREFIX", machine.path("~/npm"));
            assert!(machine.sh("npm --version").stdout.starts_with(major));
            registry.publish_program("@pf/tool", "1.0.0", r"printf '#!/bin/sh\necho real\n' >run", "exit 126\n");
            machine.profile("packages.npm.'@pf/tool' = '1'");

            machine.write("~/.npmrc", "ignore-scripts=true");
            machine.provision("apply").expect(1).has("package", "fail", "ignore-scripts");
            machine.provision("check").expect(1).has("package", "fail", "placeholder");
            machine.write("~/.npmrc", "allow-scripts=other");
            machine.provision("apply").expect(0).has("package", "pass", "1.0.0");
            assert_eq!(machine.sh("~/npm/bin/tool; rm -r ~/npm").stdout, "real\n");

            machine.preflight(&["lock"]).expect(0);
            machine.provision("apply --locked").expect(0).has("package", "pass", "1.0.0");
            assert_eq!(machine.sh("~/npm/bin/tool").stdout, "real\n");
        }
    });
}
