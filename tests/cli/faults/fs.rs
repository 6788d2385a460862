use super::{fails, passes, warns};
use crate::support::Disk;

faults! {
    #[root] frozen_workspace: "fs.latency" => |m| {
        let mut disk = Disk::mount(m.path(""));
        disk.freeze();
        m.profile("checks.'fs.latency'.hung = '1s'");
        fails().naming("ext4").naming(m.root().join("work").display()).by_hand(move |m| {
            disk.thaw();
            m.profile("");
        })
    };
    #[root] state_on_a_disk_that_syncs_slowly: "fs.latency" => |m| {
        m.as_administrator("mkdir ~/.codex; mount -t tmpfs none ~/.codex");
        m.codex("");
        let delay = "-fqq -o /dev/null --seccomp-bpf -e trace=fsync -e inject=fsync:delay_exit=2100ms";
        m.through = Some(format!("exec /usr/bin/strace {delay} \"$@\""));
        warns().naming("sync 2").by_hand(|m| m.through = None)
    };
    #[root] writer_on_a_frozen_disk: "process.stuck" => |m| {
        let mut disk = Disk::mount(m.path("data"));
        disk.freeze();
        let mut writer = m.command("touch").arg(m.path("data/index.db")).spawn().unwrap();
        m.sh(&format!("until grep -q 'State:.D' /proc/{}/status; do sleep 0.01; done", writer.id())).expect(0);
        m.profile("checks.'process.stuck'.lasting = '300ms'");
        fails().naming("touch").naming("index.db").by_hand(move |_| {
            disk.thaw();
            writer.wait().unwrap();
        })
    };
    #[root] full_disk: "fs.space" => |m| {
        let disk = Disk::mount(m.root().join("tmp"));
        let ballast = disk.fill();
        fails().naming("No space").keeping(disk).by_hand(|m| {
            std::fs::remove_file(ballast).unwrap();
            m.profile("checks.'fs.space'.other = '10MB'");
        })
    };
    #[root] inodes_used_up: "fs.space" => |m| {
        m.as_administrator("mount -t tmpfs -o size=1g,nr_inodes=8 none ../tmp; ! touch ../tmp/{1..9}");
        fails().naming("0 inodes").by_hand(|m| m.as_administrator("umount ../tmp"))
    };
    #[root] small_shm_for_a_browser: "fs.space" => |m| {
        m.as_administrator("mount -t tmpfs -o size=64m none /dev/shm");
        m.codex("mcp_servers.web = { command = 'npx', args = ['@playwright/mcp'] }");
        warns().naming("67.1 MB").by_hand(|m| m.as_administrator("mount -o remount,size=1g /dev/shm"))
    };
    #[root] temp_folder_without_exec: "fs.exec" => |m| {
        // The machine itself stays on a mount of its own, from which code can be run.
        m.as_administrator("mount --bind .. ..; mount -o remount,bind,noexec /tmp");
        m.env.remove("TMPDIR");
        let unpacks = ". ~/.profile 2>/dev/null; cd ${TMPDIR:-/tmp}; cp /bin/true .; ./true && rm true";
        m.write("~/.profile", "");
        m.sh(unpacks).expect(126);
        warns().then(|m| drop(m.sh(unpacks).expect(0)))
    };
    #[root] workspace_without_exec: "fs.exec" => |m| {
        m.as_administrator("mkdir ../data; mount -t tmpfs -o noexec none ../data; cp /bin/true ../data; ! ../data/true");
        m.profile(&format!("run.workspace = '{}/data'", m.root().display()));
        fails().by_hand(|m| m.as_administrator("mount -o remount,exec ../data"))
    };
    temp_folder_that_is_missing: "fs.exec" => |m| {
        m.set("TMPDIR", m.root().join("gone"));
        fails().naming("No such file").by_hand(|m| drop(m.sh("mkdir $TMPDIR").expect(0)))
    };
    #[root] temp_folder_that_is_read_only: "fs.exec" => |m| {
        // The machine itself stays on a mount of its own, which can be written.
        let mounts = "/bin/mount --bind ~/.. ~/..; /bin/mount --rbind /tmp /tmp; /bin/mount -o remount,bind,ro /tmp";
        m.through = Some(format!(r#"exec /usr/bin/unshare -m sh -ec '{mounts}; cd "$PWD"; exec "$@"' - "$@""#));
        m.env.remove("TMPDIR");
        m.write("~/.profile", "");
        fails().naming("Read-only").then(|m| assert!(m.sh(". ~/.profile; /usr/bin/mktemp").stdout.contains("/.cache/")))
    };
    #[root] workspace_of_another_user: "fs.exec" => |m| {
        m.profile("run.workspace = '.'");
        m.as_administrator("chown -hR 54321 ..; chown root .; chmod 755 .");
        m.through = Some("exec /usr/bin/setpriv --reuid=54321 --regid=54321 --clear-groups \"$@\"".into());
        fails().naming("Permission denied").by_hand(|m| m.as_administrator("chown 54321 ."))
    };
    #[root] read_only_folder_that_no_run_is_said_to_use: "fs.exec" => |m| {
        m.as_administrator("mount -t tmpfs -o ro none $PWD");
        warns().naming("Read-only").by_hand(|m| m.as_administrator("umount -l $PWD"))
    };
    #[root] read_only_workspace_for_a_run_that_reads: "fs.exec" => |m| {
        m.as_administrator("mount -t tmpfs -o ro none $PWD");
        m.profile("run = { workspace = '.', work = 'read' }");
        passes()
    };
    #[root] state_on_sshfs: "fs.shared" => |m| {
        m.codex("");
        // The server is at the other end of a pipe.
        let server = m.program("serve", "exec /usr/lib/openssh/sftp-server");
        m.as_administrator(&format!("mv ~/.codex ../export; mkdir ~/.codex; sshfs -o ssh_command={} lab:$PWD/../export ~/.codex", server.display()));
        warns().naming("fuse.sshfs").disposable().then(|m| assert!(m.read("~/.codex/config.toml").contains("sqlite_home")))
    };
}
