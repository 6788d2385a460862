//! `interpolate`.

use super::{refuses, run};
use crate::{provision::fixtures::Origin, support::Machine};

#[test]
fn strings_and_keys_are_filled_once_and_again_for_the_profile_last_applied() {
    let m = Machine::new();
    m.write(
        "base.toml",
        "vars = { name = 'a', note = 'plain', time = '5s' }\nfiles.'~/literal'.content = '{{ other }}'",
    );
    m.write("folder/large", "x".repeat(9000));
    m.write("a.txt", "");
    m.write("t.j2", "{{ note }}");
    m.write(
        "team.toml",
        r#"interpolate = true # a {{ comment }}
imports = ["./base.toml"]
files."~/{{ name }}/note".content = """
  {{ note }}
"""
files."~/{{ name }}/note".mode = "0600"
files."~/{{ name }}/copy".source = "folder"
files."~/template".template = "t.j2"
files."~/chosen".source = "{{ choice | default('a') }}.txt"
[commands.say]
timeout = "{{ time }}"
check = "test -e ~/said-{{ name }}"
fix = '''printf '%s|' {{ note }} "{{ note }}" '{{ note | quote }}' {{ '$((1 + 1))' | safe }} >~/said-{{ name }}'''
"#,
    );
    let report = run(&m, &["apply", "-p", "./team.toml"]).expect(0);
    assert_eq!(report.status_of("profile"), "absent");
    assert_eq!([m.read("~/a/note"), m.read("~/literal")], ["  plain\n", "{{ other }}"]);

    let note = "it's \"{{ name }}\" $(touch ran) `touch ran` \\";
    let vars = ["--var", "name=b", "--var", &format!("note={note}")];
    let fresh = run(&m, &[&["-p", "./team.toml"], &vars[..]].concat()).json()["profile"]["hash"].take();
    m.sh("rm -r *").expect(0);
    assert_eq!(run(&m, &[&["apply"], &vars[..]].concat()).expect(0).json()["profile"]["hash"], fresh);
    assert_eq!([m.read("~/b/note"), m.read("~/template")], [format!("  {note}\n"), note.into()]);
    assert_eq!(m.read("~/said-b"), format!("{note}|{note}|{note}|2|"));
    assert!(m.read("~/b/copy/large").len() == 9000 && !m.path("~/a/note").exists() && !m.path("ran").exists());
    assert_eq!(run(&m, &["apply"]).expect(0).changed(), 0);

    refuses(&m, &["--var", "time=soon"], &["team.toml:11", "{{ time }}"]);
    refuses(&m, &["--var", "name=.."], &["cannot hold `..`", "team.toml:7"]);
    refuses(&m, &["--var", "choice=b"], &["`b.txt` was not saved", "with -p"]);
}

#[test]
fn braces_that_stay_are_reported_and_a_bad_template_is_refused() {
    let mut m = Machine::new();
    let text = "vars.model = 'a'\nenv.ONE = '{{ unknown }}'\nenv.GO = '{{.State}}'\n\
                files.'~/a'.content = '''\n{{ theirs }}\n{{ model }}'''";
    let places = |m: &Machine| {
        let findings = run(m, &["plan"]).findings("profile").into_iter();
        findings
            .map(|found| found["subject"].as_str().unwrap().rsplit('/').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    m.profile(text);
    assert_eq!(places(&m), ["profile.toml:2", "profile.toml:6"]);
    let hash = run(&m, &[]).json()["profile"]["hash"].take();
    m.profile(&format!("interpolate = false\n{text}"));
    assert_eq!(places(&m), [""; 0]);
    assert_eq!(run(&m, &[]).json()["profile"]["hash"], hash);
    m.profile(&format!("interpolate = true\n{text}"));
    refuses(&m, &[], &["profile.toml:3", "unknown", "--var"]);
    refuses(&m, &["--var", "unknown=1"], &["profile.toml:4", "{% raw %}"]);
    m.profile("run.timeout = '{{ time }}'");
    refuses(&m, &[], &["profile.toml:1", "`interpolate = true`"]);
    m.profile("interpolate = true\ncommands.a.check = '''cat <<E\n{{ word }}\nE'''");
    run(&m, &["--var", "word=plain"]).expect(0);
    refuses(&m, &["--var", "word=$(id)"], &["profile.toml:2", "here-document"]);
    refuses(&m, &[], &["profile.toml:2", "word"]);
}

#[test]
fn a_variable_that_nothing_uses_is_reported_by_the_command_that_gives_it() {
    let mut m = Machine::new();
    m.write("~/t.j2", "{{ team | default('blue') }}");
    m.profile("interpolate = true\nvars.model = 'a'\nenv.MODEL = '{{ model }}'\nfiles.'~/a'.template = 't.j2'");
    assert_eq!(run(&m, &["plan", "--var", "model=b", "--var", "team=red"]).status_of("profile"), "absent");
    run(&m, &["apply", "--var", "modle=b"]).expect(0).has("profile", "warn", "Did you mean `model`?");
    m.env.remove("PREFLIGHT_PROFILE");
    assert_eq!(run(&m, &[]).status_of("profile"), "absent");
    assert_eq!(run(&m, &["--var", "team=red"]).status_of("profile"), "absent");
    run(&m, &["--var", "taem=red"]).has("profile", "warn", "Did you mean `team`?");
}

#[test]
fn a_variable_counts_as_used_in_any_kind_of_expression() {
    for string in [
        "{{ word[:3] }}",
        "{% set word = word | lower %}{{ word }}",
        "{% with word = word %}{{ word }}{% endwith %}",
        r#"{% filter replace("a", word) %}a{% endfilter %}"#,
        "{% macro cut() %}{{ word[:3] }}{% endmacro %}{{ cut() }}",
    ] {
        let mut m = Machine::new();
        m.profile(&format!("interpolate = true\nvars.word = 'one'\nfiles.'~/a'.content = '{string}'"));
        run(&m, &["apply"]).expect(0);
        m.env.remove("PREFLIGHT_PROFILE");
        assert_eq!(run(&m, &["apply", "--var", "word=two"]).expect(0).status_of("profile"), "absent");
        assert_eq!(m.read("~/a"), "two", "{string}");
    }
}

#[test]
fn a_secret_in_a_variable_is_not_stored() {
    let mut m = Machine::new();
    m.set("SOURCE", "an-unguessable-value");
    m.write("p.toml", "interpolate = true\nsecrets.KEY.env = 'SOURCE'\nfiles.'~/a'.content = '{{ word }} {{ other }}'");
    run(&m, &["apply", "-p", "./p.toml", "--var", "word=an-unguessable-value", "--var", "other=1"]).expect(0);
    run(&m, &["apply", "--var", "other=2"]).expect(0);
    assert_eq!(m.read("~/a"), "an-unguessable-value 2");
    assert_eq!(m.sh("cd; grep -rl unguessable .").stdout, "./a\n");
}

#[test]
fn a_variable_may_choose_an_import_and_each_value_has_its_own_pins() {
    let mut m = Machine::new();
    let origin = Origin::new(&m);
    m.write("~/small.toml", "files.'~/role'.content = 'small'");
    m.write("~/large.toml", "files.'~/role'.content = 'large'");
    m.profile(&format!(
        "interpolate = true\nimports = ['./{{{{ role }}}}.toml']\nvars = {{ role = 'small', rev = 'v1' }}\n{}",
        origin.declared("rev = '{{ rev }}'")
    ));
    run(&m, &["lock"]).expect(0);
    let other = ["--var", "rev=main", "--var", "role=large"];
    refuses(&m, &[&["apply", "--locked"], &other[..]].concat(), &["~/repo"]);
    run(&m, &[&["lock"], &other[..]].concat()).expect(0);
    origin.commit(&m, "3");
    run(&m, &[&["apply", "--locked"], &other[..]].concat()).expect(0);
    assert_eq!([m.read("~/role"), m.read("~/repo/file")], ["large", "2\n"]);
    run(&m, &["apply", "--locked", "--var", "rev=v1", "--var", "unused=1"]).expect(0);
    assert_eq!([m.read("~/role"), m.read("~/repo/file")], ["small", "1\n"]);
    m.env.remove("PREFLIGHT_PROFILE");
    refuses(&m, &["--var", "role=large"], &["`role` chooses an import"]);
}
