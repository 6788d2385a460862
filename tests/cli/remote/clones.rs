//! A private repository, served by the same sshd.

use super::{Lab, account, read, sh};
use crate::support::{Ran, throwaway};

#[test]
#[ignore = "needs root and sshd"]
fn a_private_clone_takes_one_apply() {
    throwaway(|| {
        let mut lab = Lab::new();
        account("git", "sh");
        let server = format!("ssh://git@127.0.0.1:{}/home/git", lab.sshd.port);
        sh("cd /home/git; git='git -c user.name=a -c user.email=a@example.com -c protocol.file.allow=always'
            git init -q lib; echo inner >lib/file; git -C lib add .; $git -C lib commit -qm 1
            git init -q repo; cd repo; $git submodule -q add ../lib; $git commit -qm 1; chown -R git: /home/git");
        // As a shell's `$(cat key)` gives it.
        lab.here.set("DEPLOY_KEY", read(lab.sshd.file("key")).trim_end());
        let known = read(lab.sshd.file("known_hosts"));
        let profile = |lines: &[&str]| {
            format!(
                "run.user = 'agent'\nfiles.'~/.ssh/id_ed25519'.secret.env = 'DEPLOY_KEY'
                 repos.'~/repo' = {{ url = '{server}/repo', known_hosts = {lines:?} }}"
            )
        };
        let apply = ["apply", "--only=user,file,repo", "-H", "vm"];
        lab.here.profile(&profile(&[]));
        assert!(lab.run(&apply).expect(1).stdout.contains("`known_hosts`"));
        sh("test ! -e /home/agent/.ssh/known_hosts; userdel -r agent");

        lab.here.profile(&profile(&[known.trim()]));
        lab.here.set("GIT_SSH_COMMAND", format!("ssh -i {}", lab.sshd.file("key").display()));
        Ran::of(lab.sshd.command(&lab.here).arg("lock")).expect(0);
        sh("test ! -e /root/.ssh/known_hosts");
        lab.run(&[&apply[..], &["--locked"]].concat()).expect(0);
        assert_eq!(read("/home/agent/repo/lib/file"), "inner\n");
        sh("su agent -c 'cd ~/repo && git fetch -q && echo other >>~/.ssh/known_hosts'");
        assert_eq!(lab.hosts(0, &apply)[0]["changed"], 0);

        // ssh would remove a key that the server does not offer yet, whether or not its name is hashed.
        let next = sh(&format!(
            "cd /root; ssh-keygen -qt ed25519 -N '' -f next; echo \"[127.0.0.1]:{} $(cat next.pub)\" | tee hosts",
            lab.sshd.port
        ));
        let hashed = sh(&format!("cd /root; echo '{known}' >>hosts; ssh-keygen -Hf hosts >/dev/null; cat hosts"));
        for lines in [known.clone() + &next, hashed] {
            lab.here.profile(&profile(&lines.lines().filter(|line| !line.is_empty()).collect::<Vec<_>>()));
            lab.run(&apply).expect(0);
            sh("su agent -c 'cd ~/repo && git -c core.sshCommand=\"ssh -oUpdateHostKeys=yes\" fetch -q'");
            assert_eq!(lab.hosts(0, &apply)[0]["changed"], 0);
        }

        lab.here.profile(&profile(&[]));
        lab.run(&apply).expect(0);
        assert_eq!(read("/home/agent/.ssh/known_hosts"), "other\n");
    });
}
