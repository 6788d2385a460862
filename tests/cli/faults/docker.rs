//! Against a stand-in for `docker`. No daemon is ever asked.

use super::fails;
use crate::support::Machine;

/// It answers with the files in `~/docker`.
fn docker(m: &Machine, more_info: &str) {
    m.program("docker", "cat ~/docker/$1");
    let (host, store) = (nix::unistd::gethostname().unwrap().into_string().unwrap(), m.root().display());
    m.write(
        "~/docker/info",
        format!(r#"{{"ServerVersion":"27.3.1","Name":"{host}","DockerRootDir":"{store}"{more_info}}}"#),
    );
}

faults! {
    not_installed: "docker.daemon" => |m| {
        m.profile("imports = ['swe-bench']");
        fails().naming("not on PATH").by_hand(|m| docker(m, ""))
    };
    daemon_that_is_down: "docker.daemon" => |m| {
        docker(m, r#","ServerErrors":["Cannot connect to the Docker daemon"]"#);
        m.profile("imports = ['swe-bench']");
        fails().naming("Cannot connect").by_hand(|m| docker(m, ""))
    };
    daemon_that_hangs: "docker.daemon" => |m| {
        m.program("docker", "sleep 600");
        m.profile("checks.'docker.daemon' = { needed = true, limit = '300ms' }");
        fails().naming("did not finish").by_hand(|m| {
            docker(m, "");
            m.profile("imports = ['swe-bench']");
        })
    };
    leaked_networks: "docker.networks" => |m| {
        docker(m, r#","DefaultAddressPools":null"#);
        m.write("~/docker/network", "0123456789ab\n".repeat(25));
        m.profile("checks.'docker.networks'.parallel = 8");
        fails().naming("6 are left").by_hand(|m| docker(m, r#","DefaultAddressPools":[{"Base":"10.8.0.0/16","Size":24}]"#))
    };
    images_not_pulled: "docker.images" => |m| {
        docker(m, "");
        m.write("~/docker/image", "python:3.12 python@<none>\n");
        m.profile("checks.'docker.images'.images = ['docker.io/library/python:3.12', 'lab/task']");
        fails().naming("lacks lab/task.").by_hand(|m| drop(m.write("~/docker/image", "python:3.12\nlab/task:latest\n")))
    };
    store_too_small: "fs.space" => |m| {
        docker(m, "");
        m.profile("imports = ['swe-bench']\nchecks.'fs.space'.docker = '900PB'");
        fails().naming("900.0 PB").by_hand(|m| m.profile("checks.'fs.space'.docker = '1MB'"))
    };
}

#[test]
fn offline_leaves_a_remote_daemon_alone() {
    let mut m = Machine::new();
    m.program("docker", "echo $1 >>~/asked; echo ssh://builder");
    m.profile("imports = ['swe-bench']");
    let ran = m.preflight(&["--offline", "--only", "docker,fs.space", "--format", "json"]);
    assert_eq!((ran.status_of("docker.daemon").as_str(), m.read("~/asked").as_str()), ("skip", "context\n"));
}
