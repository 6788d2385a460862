//! `owner`, on files, folders, links, secrets and downloads.

use super::fixtures::{archive, serve, use_system};
use crate::support::{Machine, throwaway};

fn machine() -> Machine {
    let mut m = Machine::new();
    use_system(&mut m);
    m.as_administrator("chmod 755 ..; chmod 700 ~; useradd web; groupadd crew");
    m
}

/// Each path at or below these, with its owner.
fn owners(m: &Machine, paths: &str) -> String {
    m.says(&format!("cd /srv; find {paths} ! -name '.preflight*' -printf '%p %u:%g\n' | LC_ALL=C sort"))
}

fn formats(m: &Machine) -> String {
    m.says("cat ~/.local/state/preflight/generations/*.json | sed -n 's/^  \"schema\": //p' | tr -d '\n'")
}

#[test]
#[ignore = "needs root"]
fn one_apply_gives_each_path_to_its_owner_and_a_rollback_takes_it_back() {
    throwaway(|| {
        let mut m = machine();
        m.as_administrator(
            "mkdir -p /srv/cache /srv/work/lost+found ~/tree/sub; echo 1 >~/tree/sub/a; ln -s sub ~/tree/link
             cd /srv; echo old >cache/found; echo private >cache/declared; chmod 600 cache/declared
             echo same >tool; chmod 4755 tool",
        );
        let everything = "cd /srv; find . -printf '%p %u:%g %m\n' | sort; cat cache/declared";
        let found = m.says(everything);
        m.set("SOURCE", "a secret's value");
        m.settle("files.'~/first'.content = ''");
        let profile = "run = { user = 'agent', workspace = '/srv/work' }
            dirs = { '/srv/cache'.owner = 'agent', '/srv/work' = {}, '/srv/site'.owner = 'web:crew' }
            [files]
            '/srv/cache/declared'.content = 'new'
            '/srv/cache/deep/file'.lines = ['a']
            '/srv/site/tree'.source = 'tree'
            '/srv/site/deep/key'.secret.env = 'SOURCE'
            '/srv/site/roots' = { content = '', owner = 'root' }
            '/srv/tool' = { content = \"same\\n\", owner = '1234:crew' }";
        m.settle(profile);
        assert_eq!(
            owners(&m, "cache site tool work").replace('\n', ", "),
            "cache agent:agent, cache/declared agent:agent, cache/deep agent:agent, cache/deep/file agent:agent, \
             cache/found root:root, site web:crew, site/deep web:crew, site/deep/key web:crew, site/roots root:root, \
             site/tree web:crew, site/tree/link web:crew, site/tree/sub web:crew, site/tree/sub/a web:crew, \
             tool 1234:crew, work agent:agent, work/lost+found root:root"
        );
        assert_eq!(m.says("stat -c %a /srv/tool"), "755");
        assert_eq!(formats(&m), "3,4,");

        // A renewed secret keeps its value when it changes hands, and the user makes this later edit.
        m.sh("echo renewed since >/srv/site/deep/key; chown root: /srv/site/deep/key").expect(0);
        m.settle(&profile.replace("'new'", "'newer'"));
        assert_eq!(m.says("cat /srv/site/deep/key; stat -c %U /srv/site/deep/key"), "renewed since\nweb");
        m.sh("! grep -rq 'renewed since' ~/.local/state; rm /srv/site/deep/key").expect(0);

        let applied = m.says(everything);
        m.provision("rollback 1").expect(0);
        assert_eq!(m.says(everything), found);
        m.provision("rollback 3").expect(0);
        assert_eq!(m.says(everything), applied);
        m.settle("run.user = 'agent'");
        assert_eq!(
            owners(&m, "cache/declared tool work -prune"),
            "cache/declared root:root\ntool root:root\nwork root:root"
        );
        assert_eq!(m.read("/srv/cache/declared"), "private\n");
    });
}

#[test]
#[ignore = "needs root"]
fn a_download_and_all_that_an_archive_holds_are_the_owners() {
    throwaway(|| {
        let mut m = machine();
        let (url, sha256) = serve(archive(&[("bin/tool", "#!/bin/sh")]));
        let from = format!("url = '{url}', sha256 = '{sha256}'");
        let profile = format!(
            "run.user = 'agent'\ndirs.'/srv/site'.owner = 'web'
             files.'/srv/site/deep/kit' = {{ {from}, unpack = true }}
             files.'/srv/kit' = {{ {from}, unpack = true, owner = 'agent' }}
             files.'/srv/packed' = {{ {from}, owner = 'agent' }}"
        );
        m.settle(&profile);
        assert_eq!(m.says("cd /srv; find kit packed ! -user agent; find site ! -user web"), "");
        m.settle(&profile.replace("owner = 'agent'", "owner = 'web'"));
        assert_eq!(m.says("cd /srv; find kit packed ! -user web; ls kit/bin"), "tool");

        // Root's own folder changes hands where it is, and what was added to it stays root's.
        let plain = format!("files.'/srv/app' = {{ {from}, unpack = true }}");
        m.settle(&plain);
        m.sh("echo data >/srv/app/db").expect(0);
        m.settle(&plain.replace("true", "true, owner = 'web'"));
        assert_eq!(owners(&m, "app*"), "app web:web\napp/bin web:web\napp/bin/tool web:web\napp/db root:root");
        m.profile(&plain.replace("true", "true, owner = 'agent'"));
        for command in ["plan", "apply"] {
            let said = m.preflight(&[command, "--only", "file"]).stdout;
            assert!(said.contains("to /srv/app.preflight-old"), "{said}");
        }
        assert_eq!(m.read("/srv/app.preflight-old/db"), "data\n");
    });
}

#[test]
#[ignore = "needs root"]
fn nothing_that_the_user_has_placed_changes_hands() {
    throwaway(|| {
        let mut m = machine();
        m.as_administrator(
            "useradd -m agent; cd /srv; mkdir -p roots full; echo kept >roots/file; touch full/file; chmod 600 roots/file
             install -d -o agent own; ln roots/file own/hard; ln roots/file second; ln -s /srv/roots/file own/soft
             ln -s /srv/roots own/folder; ln -s /srv/roots /tmp/planted; chown -h agent own/soft own/folder /tmp/planted",
        );
        let everything = "find /srv -printf '%p %u:%g %m %s\n' | sort";
        let found = m.says(everything);
        for (id, declared, advice) in [
            ("file", "files.'/srv/own/soft' = { lines = ['kept'], owner = 'agent' }", ""),
            ("file", "files.'/srv/own/hard' = { lines = ['kept'], owner = 'agent' }", ""),
            ("file", "files.'/srv/second' = { lines = ['kept'], owner = 'agent' }", "has hard links"),
            ("dir", "dirs.'/srv/own/folder'.owner = 'agent'", ""),
            ("dir", "dirs.'/tmp/planted'.owner = 'agent'", ""),
            ("file", "files.'/srv/own/new' = { content = '', owner = 'root' }", "cannot give it to root:root"),
            ("dir", "dirs.'/srv/new'.owner = 'agent:absent'", "correct `owner`"),
        ] {
            m.profile(&format!("run.user = 'agent'\n{declared}"));
            let finding = m.provision("apply").expect(1).findings(id).remove(0);
            assert!(finding["fix"]["summary"].as_str().unwrap_or_default().contains(advice), "{finding}");
            assert_eq!(m.says(everything), found, "{declared}");
        }
        m.settle("run = { user = 'agent', workspace = '/srv/full' }\ndirs.'/srv/full' = {}");
        assert_eq!(m.says(everything), found);

        // What the user has done to a file does not come along when it goes back to root.
        m.settle("run.user = 'agent'\nfiles.'/srv/full/file' = { content = 'theirs', owner = 'agent' }");
        m.sh("ln /srv/full/file /srv/own/kept; chmod 4777 /srv/full/file").expect(0);
        m.provision("rollback").expect(0);
        assert_eq!(m.says("cd /srv; stat -c '%U %a %s' full/file own/kept"), "root 644 0\nagent 4777 6");
        m.sh("mv /srv/own/kept /srv/taken").expect(0);
        m.settle("run.user = 'agent'\nfiles.'/srv/taken' = { lines = ['theirs'], owner = 'root' }");
        assert_eq!(m.says("stat -c '%U %a' /srv/taken"), "root 755");
    });
}

#[test]
#[ignore = "needs root"]
fn a_private_copy_that_the_runs_user_cannot_read_is_a_warning() {
    throwaway(|| {
        let mut m = machine();
        m.as_administrator("umask 077; echo 1 >~/key");
        let profile = "run.user = 'web'\nfiles.'/srv/key'.source = 'key'";
        m.profile(profile);
        m.provision("apply").expect(0).has("file", "warn", "the run's user cannot read it");
        m.profile(&format!("{profile}\nfiles.'/srv/key'.owner = 'web'"));
        assert_eq!(m.provision("apply").expect(0).status_of("file"), "pass");
        assert_eq!(m.says("stat -c '%U %a' /srv/key"), "web 600");
    });
}
