//! Which runs may be pooled.

use super::*;

type Change = fn(&mut Value);

#[test]
fn two_fair_runs_share_a_group_just_if_diff_pools_them() {
    let changes: [Change; 8] = [
        |_| {},
        |receipt| receipt["labels"] = json!({"task": "another"}),
        |receipt| receipt["conditions"]["cpus"] = json!(2),
        |receipt| receipt["conditions"]["cpus"] = json!(4),
        |receipt| receipt["conditions"]["agents"]["claude"]["output_cap"] = json!(4096),
        |receipt| receipt["conditions"]["agents"]["claude"]["version_after"] = json!("3.0.0"),
        |receipt| receipt["conditions"]["meter"] = Value::Null,
        |receipt| receipt["conditions"]["of_a_later_release"] = json!({"key": [1]}),
    ];
    let m = Machine::new();
    for (number, change) in changes.into_iter().enumerate() {
        add_like(&m, "claude/logging", &format!("{number}.json"), change);
    }
    let groups = each(&report(&m, ".")["runs"], "group");
    for number in 0..changes.len() {
        let pools = m.preflight(&["diff", "0.json", &format!("{number}.json")]).status == 0;
        assert_eq!((groups[0] == groups[number], pools), (number < 3, number < 3), "{number}");
    }
}

#[test]
fn only_the_conditions_that_differ_are_shown() {
    let m = with_bakeoff();
    add_like(&m, "claude/logging", "runs/low.json", |receipt| {
        receipt["conditions"]["agents"]["claude"]["output_cap"] = json!(4096)
    });
    let groups = &report(&m, "runs")["groups"];
    assert_eq!(each(groups, "runs"), json!([2, 1, 2, 2]));
    let low =
        json!({"agents.claude.output_cap": 4096, "meter.models": ["claude-sonnet-4-5"], "program.name": "claude"});
    assert_eq!(groups[1]["conditions"], low);
    assert_eq!(groups[2]["conditions"], json!({"meter.models": ["gpt-5"], "program.name": "codex"}));
    assert_eq!(report(&m, "runs/codex")["groups"][0]["conditions"], json!({}));
}

#[test]
fn a_condition_that_belongs_to_the_task_can_be_ignored() {
    let m = Machine::new();
    for task in 0..9 {
        add_like(&m, "codex/logging", &format!("{task}.json"), |receipt| {
            receipt["conditions"]["commit"] = json!(format!("c{task}"))
        });
    }
    assert!(m.preflight(&["report", "."]).expect(0).stdout.contains("use --ignore commit"));
    assert_eq!(each(&report(&m, ". --ignore commit")["groups"], "runs"), json!([9]));
    let shown = m.preflight(&["report", ".", "--ignore", "commit"]).stdout;
    assert!(shown.contains("but for those ignored") && shown.contains("Differences in commit"), "{shown}");
    assert!(m.preflight(&["report", ".", "--ignore", "comit"]).expect(2).stderr.contains("`commit`"));
}

#[test]
fn a_run_that_was_cut_short_counts_with_the_runs_that_it_began_like() {
    let m = Machine::new();
    add_like(&m, "codex/logging", "1.json", |_| {});
    add_like(&m, "codex/spelling", "2.json", |receipt| {
        receipt["conditions"]["meter"] = json!({"hosts": [], "models": [], "output_caps": {}});
    });
    add_like(&m, "codex/logging", "3.json", |receipt| {
        receipt["ending"]["kind"] = json!("unfinished");
        receipt["conditions"]["meter"] = Value::Null;
        receipt["conditions"]["agents"]["codex"]["version_after"] = Value::Null;
    });
    add_like(&m, "codex/spelling", "4.json", |receipt| receipt["conditions"]["meter"]["models"] = json!(["other"]));
    assert_eq!(each(&report(&m, ".")["runs"], "group"), json!(["a", "a", "a", "b"]));
}

#[test]
fn what_is_not_known_to_be_alike_is_not_pooled() {
    let m = with_bakeoff();
    let changes: [(Change, &str); 4] = [
        (|_| {}, "yes"),
        (|conditions| conditions["program"] = json!({"name": "harness.py", "digest": "0"}), "as-recorded"),
        (|conditions| conditions["declared"]["key"] = json!("[redacted]"), "no"),
        (|conditions| conditions["unknown"] = json!(["the commit"]), "no"),
    ];
    for (change, pooling) in changes {
        add_like(&m, "codex/logging", "one.json", |receipt| change(&mut receipt["conditions"]));
        assert_eq!(report(&m, "one.json")["groups"][0]["pooling"], pooling);
    }
    assert_eq!(each(&report(&m, "runs/codex/*.jsonl")["groups"], "pooling"), json!(["no"]));
}
