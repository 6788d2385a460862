//! `link`, `lines`, and a folder as `source`.

use crate::support::{Machine, Ran};

impl Machine {
    /// Applies a profile, which must then have settled.
    #[track_caller]
    pub fn settle(&mut self, profile: &str) -> Ran {
        self.profile(profile);
        let ran = self.provision("apply").expect(0);
        assert_eq!(self.provision("apply").expect(0).changed(), 0);
        ran
    }

    #[track_caller]
    pub fn says(&self, script: &str) -> String {
        self.sh(script).expect(0).stdout.trim_end().into()
    }

    fn target(&self, link: &str) -> String {
        std::fs::read_link(self.path(link)).unwrap().display().to_string()
    }
}

#[test]
fn a_link_is_made_moved_and_never_written_through_when_a_file_takes_its_place() {
    let mut m = Machine::new();
    m.write("~/real/tool", "kept");
    m.settle("files.'~/bin/a'.link = '../real/tool'\nfiles.'~/b'.link = '~/real'\nfiles.'~/b/inside'.content = 'in'");
    assert_eq!([m.target("~/bin/a"), m.read("~/real/inside")], ["../real/tool", "in"]);
    assert_eq!(m.target("~/b"), m.path("~/real").display().to_string());

    m.settle("files.'~/bin/a'.link = 'later'").has("file", "warn", "nothing is at ~/bin/later");
    m.sh("test ! -e ~/b -a ! -e ~/real/inside").expect(0);
    m.provision("rollback").expect(0);
    assert_eq!(m.read("~/bin/a"), "kept");

    m.settle("files.'~/bin/a'.content = 'a file'");
    assert_eq!([m.read("~/bin/a"), m.read("~/real/tool")], ["a file", "kept"]);
    m.settle("files.'~/bin/a'.link = '~/real/tool'");
    assert_eq!(m.read("~/bin/a"), "kept");

    m.profile("files.'~/real/tool'.link = 'elsewhere'");
    m.provision("apply").expect(1).has("file", "fail", "a symlink is wanted");
    assert_eq!(m.read("~/real/tool"), "kept");
}

#[test]
fn lines_come_in_order_and_only_ours_go_again() {
    let mut m = Machine::new();
    let found = b"\xef\xbb\xbfwas there\r\n# caf\xe9\r\nno end";
    m.write("~/shared", found);
    let text = |m: &Machine| String::from_utf8_lossy(&std::fs::read(m.path("~/shared")).unwrap()[3..]).into_owned();
    m.settle("files.'~/shared'.lines = ['first', 'was there', 'z', 'a']");
    assert_eq!(text(&m), "first\r\nwas there\r\n# caf\u{fffd}\r\nno end\r\nz\r\na\r\n");
    m.provision("rollback").expect(0);
    assert_eq!(std::fs::read(m.path("~/shared")).unwrap(), found);

    m.provision("apply").expect(0);
    m.sh(r"printf 'theirs\r\n' >>~/shared").expect(0);
    m.settle("files.'~/shared'.lines = ['z', 'between', 'a']");
    assert_eq!(text(&m), "was there\r\n# caf\u{fffd}\r\nno end\r\nz\r\nbetween\r\na\r\ntheirs\r\n");
    m.settle("files.'~/shared'.lines = ['a', 'z']").has("file", "warn", "`z` comes too early");
    m.settle("");
    assert_eq!(text(&m), "was there\r\n# caf\u{fffd}\r\nno end\r\ntheirs\r\n");
}

#[test]
fn lines_join_through_imports_and_a_file_made_for_them_goes_with_them() {
    let mut m = Machine::new();
    m.write("~/base.toml", "files.'~/new/file' = { lines = ['base', 'both'], mode = '0600' }");
    m.settle("imports = ['./base.toml']");
    m.settle("imports = ['./base.toml']\nfiles.'~/new/file'.lines = ['own', 'both']");
    assert_eq!(m.says("cat ~/new/file; ls -l ~/new/file | cut -c-10"), "base\nboth\nown\n-rw-------");
    m.settle("");
    assert!(!m.path("~/new/file").exists());

    m.settle("imports = ['./base.toml']\nfiles.'~/new/file'.content = 'whole'");
    assert_eq!(m.read("~/new/file"), "whole");
    m.settle("imports = ['./base.toml']");
    assert_eq!(m.read("~/new/file"), "base\nboth\n");
}

#[test]
fn what_cannot_be_declared_is_refused_with_its_place() {
    let mut m = Machine::new();
    m.sh("mkdir ~/tree ~/sound").expect(0);
    nix::unistd::mkfifo(&m.path("~/tree/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for (declared, cause) in [
        ("'~/a'.lines = [\"a\\nb\"]", "one line"),
        ("'~/a'.lines = ['fi', 'fi']", "twice"),
        ("'~/a' = { link = 'b', mode = '0644' }", "no `mode`"),
        ("'~/a' = { link = 'b', content = '' }", "exactly one"),
        ("'~/a' = { content = '', owner = 'a:b:c' }", "USER:GROUP"),
        ("'~/a'.copied = 'top'", "unknown key"),
        ("'~/a'.private = true", "unknown key"),
        ("'/etc/sudoers.d' = { source = 'sound', owner = 'agent' }", "must be root's"),
        ("'~/a'.content = ''\ndirs.'/etc/sudoers.d'.owner = 'agent'", "must be root's"),
        ("'~/a'.content = ''\ndirs.'/etc/sudoers.d'.mode = '0777'", "must be root's"),
        ("'~/a'.source = 'tree'", "tree/pipe is not a file"),
        ("'/etc/sudoers.d/a' = { content = '', owner = 'agent' }", "must be root's"),
    ] {
        m.profile(&format!("\nfiles.{declared}"));
        let said = m.preflight(&["check", "--only", "dir"]).expect(2).stderr;
        let place = format!("profile.toml:{}", 1 + declared.lines().count());
        assert!(said.contains(cause) && said.contains(&place), "{said}");
    }
}

#[test]
fn a_folder_is_copied_and_follows_its_source_among_files_that_are_not_ours() {
    let mut m = Machine::new();
    let source = "mkdir -p ~/tree/bin ~/tree/empty ~/tree/.git ~/copy; cd ~/tree; echo 1 >bin/tool; chmod 755 bin/tool
                  echo 2 >old; echo 3 >named; echo 4 >.git/HEAD; ln -s bin/tool link; yes | head -c 9000 >large
                  echo theirs >~/copy/theirs";
    m.sh(source).expect(0);
    let profile = "files.'~/copy'.source = 'tree'\nfiles.'~/copy/named'.content = \"own\\n\"";
    assert_eq!(m.settle(profile).findings("file").len(), 2);
    assert_eq!(m.says("cd ~/copy; ls -AF | tr '\n' ' '; cat named"), "bin/ empty/ large link@ named old theirs own");
    m.sh("cd ~/copy; test -x link -a ! -x old").expect(0);

    m.sh("cd ~/tree; rm -r old empty link; echo 5 >link; chmod 644 bin/tool; echo 6 >empty").expect(0);
    m.settle(profile);
    assert_eq!(m.says("cd ~/copy; ls -AF | tr '\n' ' '; cat link bin/tool"), "bin/ empty large link named theirs 5\n1");
    m.sh("test ! -x ~/copy/bin/tool").expect(0);

    // The record of the last apply is enough to mend it.
    m.sh("rm -r ~/tree ~/profile.toml ~/copy/large ~/copy/bin").expect(0);
    m.env.remove("PREFLIGHT_PROFILE");
    m.provision("check").expect(1).has("file", "fail", "bin, bin/tool and large");
    m.provision("apply").expect(0);
    assert_eq!(m.read("~/copy/large").len(), 9000);
    m.provision("rollback 0").expect(0);
    assert_eq!(m.says("ls -A ~/copy"), "theirs");
}

#[test]
fn a_folder_is_kept_for_other_variables_and_replaced_whole_by_an_importer() {
    let mut m = Machine::new();
    m.write("~/base/a", "");
    m.write("~/own/b", "{{ literal }}");
    m.write("~/base.toml", "interpolate = true\nfiles.'~/{{ place }}'.source = 'base'");
    m.settle("interpolate = true\nimports = ['./base.toml']\nvars.place = 'one'\nfiles.'~/{{ place }}'.source = 'own'");
    m.sh("cd; rm -r base own base.toml profile.toml").expect(0);
    m.env.remove("PREFLIGHT_PROFILE");
    m.provision("apply --var place=two").expect(0);
    assert_eq!(m.says("cd; test ! -e one; ls two; cat two/b"), "b\n{{ literal }}");
}

#[test]
fn a_private_file_is_not_opened_to_others_unasked() {
    let mut m = Machine::new();
    m.sh("cd; umask 022; echo 1 >open; mkdir -m700 closed; echo 2 >closed/key; umask 077; echo 3 >key").expect(0);
    m.write("~/base.toml", "files.'~/overridden'.source = 'key'\nfiles.'~/with-mode'.source = 'key'");
    m.settle(
        "imports = ['./base.toml']
         [files]
         '~/copied'.source = 'key'
         '~/filled'.template = 'key'
         '~/enclosed'.source = 'closed/key'
         '~/overridden'.source = 'open'
         '~/with-mode'.mode = '0640'",
    );
    let modes = m.says("cd; ls -l copied enclosed filled overridden with-mode | cut -c-10 | tr '\n' ' '");
    assert_eq!(modes, "-rw------- -rw------- -rw------- -rw-r--r-- -rw-r-----");

    m.profile("files.'~/overridden'.source = 'key'");
    m.provision("apply").expect(1).has("file", "fail", "its source is private");
    assert_eq!(m.read("~/overridden"), "1\n");
    assert!(m.preflight(&["cloud-init"]).expect(2).stderr.contains("others cannot read"));
    m.preflight(&["cloud-init", r#"--not-secret=files."~/overridden".content"#]).expect(0);
    m.settle("files.'~/overridden' = { source = 'key', mode = '0644' }");
    m.preflight(&["cloud-init"]).expect(0);
    // A file that already holds it has nothing more to give away.
    m.settle("files.'~/overridden'.source = 'key'");
}

#[test]
fn a_private_source_stays_private_and_a_folder_that_became_a_file_comes_back() {
    let mut m = Machine::new();
    m.sh("umask 022; mkdir -p ~/tree/d/e; cd ~/tree; echo 1 >d/e/g; echo 2 >key; echo 3 >open").expect(0);
    let profile = "files.'~/copy'.source = 'tree'";
    m.profile(profile);
    let heading = |m: &Machine| m.preflight(&["check", "--only", "file"]).stdout.lines().next().unwrap().to_owned();
    let with_hash = heading(&m);
    m.sh("cd ~/tree; chmod 600 key; chmod 700 d").expect(0);
    assert_eq!(heading(&m), with_hash);
    m.settle(profile);
    let modes = "cd ~/copy; ls -ld d d/e d/e/g key open | cut -c-10 | tr '\n' ' '";
    let private = "drwx------ drwx------ -rw------- -rw------- -rw-r--r--";
    assert_eq!(m.says(modes), private);

    m.sh("cd ~/tree; rm -r d; echo 4 >d").expect(0);
    m.settle(profile);
    m.provision("rollback 1").expect(0);
    assert_eq!([m.says(modes), m.read("~/copy/d/e/g")], [private, "1\n"]);
    m.provision("rollback 2").expect(0);
    assert_eq!(m.read("~/copy/d"), "4\n");
    m.provision("rollback 0").expect(0);
    assert!(!m.path("~/copy").exists());
}

#[test]
fn a_report_on_many_files_is_short() {
    let mut m = Machine::new();
    for number in 0..120 {
        m.write(format!("~/tree/{}/{number}", number % 4), "text\n");
    }
    m.profile("files.'~/copy'.source = 'tree'\nfiles.'~/note'.content = 'still shown'");
    let report = |words: &[&str]| m.preflight(&[words, &["--only", "file"]].concat()).stdout;
    let plan = report(&["plan"]);
    assert!(plan.contains("125 paths: 125 new") && plan.contains("+ still shown"), "{plan}");
    assert!(report(&["plan", "-v"]).contains("copy/3/119"));
    for said in [plan, report(&["check"]), report(&["apply"]), report(&["rollback"])] {
        assert!(said.lines().count() < 15, "{said}");
    }
}
