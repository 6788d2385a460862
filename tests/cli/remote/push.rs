//! `apply --push`, and `lock -H` for tools. Only this machine knows the channel's address, so a host can reach no mirror.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use super::{
    Lab, account,
    link::{Link, route},
    sh,
};
use crate::{
    support::{Disk, Machine, Ran, Sshd, eventually, throwaway},
    tools::{self, Channel, channel::Fault},
};

const DOWNLOADS: &str = "/opt/preflight/v1/downloads";

fn lab(sshd_settings: &str, profile: &str) -> (Lab, Channel) {
    let (mut here, channel) = tools::machine();
    here.profile(profile);
    (Lab { sshd: Sshd::with(sshd_settings), here }, channel)
}

fn push(lab: &Lab, arguments: &[&str]) -> Ran {
    Ran::of(lab.sshd.command(&lab.here).args(["apply", "--push", "--only=tool", "--format=json"]).args(arguments))
}

/// How many archives each host was sent.
#[track_caller]
fn pushed(lab: &Lab, arguments: &[&str]) -> Vec<usize> {
    let count = |host: &serde_json::Value| {
        let host = host.to_string();
        host.split_once("Pushed ").map_or(0, |(_, rest)| rest.split(' ').next().unwrap().parse().unwrap())
    };
    push(lab, arguments).expect(0).json()["hosts"].as_array().unwrap().iter().map(count).collect()
}

fn answer(program: &str) -> String {
    sh(&format!("/opt/preflight/current/root/bin/{program}")).trim().into()
}

/// Publishes `name` 1.0 as an archive of about 3 MiB.
fn publish_large(channel: &Channel, name: &str) {
    let noise = std::iter::repeat_with(fastrand::alphanumeric).take(4 << 20).collect();
    let files = [(format!("bin/{name}"), format!("#!/bin/sh\necho {name}\n")), (format!("share/{name}"), noise)];
    channel.publish_files(name, "1.0", &[], &files);
}

#[test]
fn it_needs_a_host() {
    let refusal = Machine::new().preflight(&["apply", "--push"]).expect(2).stderr;
    assert!(refusal.contains("--push is for the hosts that -H"), "{refusal}");
}

#[test]
#[ignore = "needs root and sshd"]
fn each_archive_is_fetched_once_for_a_fleet_and_sent_only_where_it_is_missing() {
    throwaway(|| {
        let (mut lab, channel) = lab("MaxSessions 1", "tools.conda.alpha = '1'");
        account("plain", "sh");
        let fleet = ["-H", "vm", "-H", "plain@vm"];
        assert_eq!(pushed(&lab, &fleet[..2]), [2]);
        assert_eq!(pushed(&lab, &fleet), [0, 2]);
        assert_eq!(channel.take_fetched(), ["alpha-1.0-0.conda", "base-1.0-0.conda"]);
        assert_eq!(sh("/home/plain/.local/share/preflight/current/plain/bin/alpha"), "alpha 1.0\n");
        assert_eq!(sh(&format!("ls {}/v1/tools", tools::store(&lab.here).display())), "");

        // With no lock, the hosts keep the versions that they have.
        channel.publish("base", "1.1", &[]);
        lab.here.profile("tools.conda = { alpha = '2', beta = '1' }");
        assert_eq!(pushed(&lab, &fleet), [2, 2]);
        assert_eq!(channel.take_fetched(), ["alpha-2.0-0.conda", "beta-1.0-0.conda"]);
        assert_eq!(answer("alpha"), "alpha 2.0");

        // A repair needs no profile, and no mirror for what this machine has fetched before.
        channel.set_down(true);
        lab.here.env.remove("PREFLIGHT_PROFILE");
        sh(&format!(
            "rm -r /opt/preflight/v1/tools/* /opt/preflight/v1/packages/*; echo >>$(grep -l pkg-beta {DOWNLOADS}/*)"
        ));
        assert_eq!(pushed(&lab, &fleet), [1, 0]);
        assert_eq!(answer("beta"), "beta 1.0");
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn a_lock_is_for_the_hosts_platform_and_a_push_follows_it() {
    throwaway(|| {
        let (mut lab, channel) = lab("", "[tools]\nconda.alpha = '*'\nplatforms = ['linux-aarch64']");
        assert!(lab.sshd.preflight(&lab.here, &["lock"]).expect(0).stdout.contains("leaves out linux-64"));
        assert!(push(&lab, &["-H", "vm", "--locked"]).expect(2).stdout.contains("pins no tool for linux-64"));
        assert_eq!(channel.take_fetched(), [""; 0]);

        lab.here.profile("tools.conda.alpha = '*'");
        lab.sshd.preflight(&lab.here, &["lock"]).expect(0);
        assert!(lab.here.read("~/preflight.lock").contains("linux-64/alpha-2.0"));
        channel.publish("alpha", "3.0", &[]);
        channel.fail_next("alpha", Fault::Swap);
        let refusal = push(&lab, &["-H", "vm", "--locked"]).expect(2);
        assert!(refusal.stdout.contains("alpha-2.0-0.conda: its") && !Path::new(DOWNLOADS).exists(), "{refusal:?}");
        assert_eq!(refusal.json()["hosts"][0]["changed"], 0);
        assert_eq!(pushed(&lab, &["-H", "vm", "--locked"]), [2]);
        assert_eq!(answer("alpha"), "alpha 2.0");
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn after_a_cut_link_the_next_push_sends_only_what_is_missing() {
    throwaway(|| {
        let (mut lab, channel) = lab("", "tools.conda.alpha = '1'");
        pushed(&lab, &["-H", "vm"]);
        ["one", "two"].into_iter().for_each(|name| publish_large(&channel, name));
        lab.here.profile("tools.conda = { one = '1', two = '1' }");
        let limit = Arc::new(AtomicUsize::new(5 << 20));
        let present = limit.clone();
        route(&lab, move |passed| {
            if passed <= present.load(Relaxed) {
                return Link::Up;
            }
            // Long enough for the host to take in what has passed.
            thread::sleep(Duration::from_secs(1));
            Link::Closed
        });
        let cut = push(&lab, &["-H", "far"]).expect(2);
        assert!(cut.stdout.contains("the connection was lost") && !cut.stdout.contains("partly"), "{cut:?}");
        assert!(eventually(Duration::from_secs(60), || sh("ls -A /opt/preflight/v1/scratch").is_empty()));
        assert_eq!(sh(&format!("ls -A {DOWNLOADS}")).lines().count(), 3);
        assert_eq!(answer("alpha"), "alpha 1.0");

        limit.store(usize::MAX, Relaxed);
        assert_eq!(pushed(&lab, &["-H", "far"]), [1]);
        assert_eq!([answer("one"), answer("two")], ["one", "two"]);
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn a_full_disk_on_the_host_is_named_and_keeps_no_part_of_an_archive() {
    throwaway(|| {
        let ((lab, channel), disk) = (lab("", "tools.conda.one = '1'"), Disk::mount("/opt/preflight"));
        publish_large(&channel, "one");
        sh(&format!("truncate -s -1M {}", disk.fill().display()));
        let refusal = push(&lab, &["-H", "vm"]).expect(2).stdout;
        assert!(refusal.contains("one-1.0-0.conda") && refusal.contains("No space left"), "{refusal}");
        assert_eq!(sh(&format!("find {DOWNLOADS} /opt/preflight/v1/scratch -mindepth 1")), "");
    });
}
