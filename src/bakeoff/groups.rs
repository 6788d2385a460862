//! Sorts runs by their conditions. Two runs share a group if `diff` finds no difference between them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::{
    conditions::{Condition, Conditions},
    run::{Run, safe_line},
    totals::Totals,
};
use crate::{Error, Result, diagnose::Verdict, text};

#[derive(Serialize)]
pub struct Group {
    pub id: String,
    /// The program and the models, which need not tell it from every other group.
    pub name: String,
    /// Those in which it differs from another group. One that it lacks is null.
    pub conditions: BTreeMap<String, Value>,
    pub pooling: Pooling,
    /// What would have to be known to be alike in its runs, and is not.
    pub gaps: Vec<String>,
    #[serde(flatten)]
    pub totals: Totals,
}

/// Whether the results of a group's fair runs may be pooled.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pooling {
    Yes,
    /// The recorded conditions are the same, but the program is a harness, which may choose others by itself.
    AsRecorded,
    No,
}

/// A condition that one group lacks is shown as such only if so few differ, or every group would list all the others'.
const MAX_LACKED: usize = 50;

/// More groups than this are in order of size, since a report shows only the first.
const MAX_BY_NAME: usize = 8;

/// The tables that mean something only beside those of the same program.
const OF_PROGRAM: [&str; 4] = ["agents", "meter.output_caps", "program", "variables"];

/// What the runs of a group have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key<'a> {
    /// The ids of the conditions, and the gaps.
    Conditions(Vec<usize>, &'a [String]),
    NotStarted,
    NoReceipt {
        format: &'a str,
        models: &'a [String],
    },
}

/// Gives each run its group's id, and returns the groups. Conditions that are in `ignored` part no runs.
pub fn assign(runs: &mut [Run], ignored: &[String]) -> Result<Vec<Group>> {
    require_known(ignored, runs)?;
    let counts = |condition: &Condition| !ignored.iter().any(|name| condition.is_in(name));
    let members = members(runs, &counts);
    let mut groups =
        members.iter().map(|members| describe(members.iter().map(|&index| &runs[index]), &counts)).collect_vec();
    let conditions = members.iter().map(|members| runs[members[0]].conditions.clone()).collect_vec();
    add_differences(&mut groups, &conditions, &counts);

    let mut groups = groups.into_iter().zip(members).collect_vec();
    let are_many = groups.len() > MAX_BY_NAME;
    groups.sort_by_cached_key(|(group, members)| {
        (are_many.then_some(Reverse(members.len())), runs[members[0]].conditions.is_none(), group.name.clone())
    });
    for (number, (group, members)) in groups.iter_mut().enumerate() {
        group.id = letters(number);
        members.iter().for_each(|&index| runs[index].group.clone_from(&group.id));
    }
    Ok(groups.into_iter().map(|(group, _)| group).collect())
}

/// A slip in a name would leave the groups as they were, and say nothing.
fn require_known(ignored: &[String], runs: &[Run]) -> Result<()> {
    let all = || runs.iter().flat_map(|run| &run.conditions).flat_map(|conditions| &conditions.all);
    let Some(unknown) = ignored.iter().find(|name| !all().any(|condition| condition.is_in(name))) else {
        return Ok(());
    };
    let names: BTreeSet<_> = all().map(|condition| condition.name.as_str()).collect();
    let error = Error::new(format!("no run has a condition named `{unknown}`"));
    Err(match text::nearest(unknown, names) {
        Some(near) => error.hint(format!("did you mean `{near}`?")),
        None => error.hint("name it as the report or `preflight diff` does, as in --ignore commit"),
    })
}

/// Returns the indices of each group's runs. The first of each has the group's conditions.
fn members(runs: &[Run], counts: &dyn Fn(&Condition) -> bool) -> Vec<Vec<usize>> {
    let (cut_short, whole): (Vec<_>, Vec<_>) = (0..runs.len()).partition(|&index| is_cut_short(&runs[index]));
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut by_key = HashMap::new();
    let mut add = |groups: &mut Vec<Vec<usize>>, index: usize| {
        let group = *by_key.entry(key(&runs[index], counts)).or_insert(groups.len());
        if group == groups.len() {
            groups.push(Vec::new());
        }
        groups[group].push(index);
    };
    whole.into_iter().for_each(|index| add(&mut groups, index));
    if cut_short.is_empty() {
        return groups;
    }

    let at_start = |condition: &Condition| counts(condition) && !is_seen_at_end(condition);
    let by_start =
        groups.iter().zip(0..).map(|(members, group)| (key(&runs[members[0]], &at_start), group)).into_group_map();
    for index in cut_short {
        let run = &runs[index];
        let alike = by_start.get(&key(run, &at_start)).into_iter().flatten().copied();
        let mut fitting = alike.filter(|&group: &usize| fits(run, &runs[groups[group][0]], counts));
        match (fitting.next(), fitting.next()) {
            (Some(group), None) => groups[group].push(index),
            _ => add(&mut groups, index),
        }
    }
    groups
}

/// Whether a run may have ended before it had shown all its conditions. Its result is not pooled in any case.
fn is_cut_short(run: &Run) -> bool {
    run.conditions.is_some() && (run.verdict == Verdict::Infra || run.is_unfinished())
}

fn is_seen_at_end(condition: &Condition) -> bool {
    condition.is_in("meter") || condition.is_in("agents") && condition.name.ends_with(".version_after")
}

/// Whether all that was seen of a run that was cut short is true of `other` too.
fn fits(run: &Run, other: &Run, counts: &dyn Fn(&Condition) -> bool) -> bool {
    let (Some(ours), Some(theirs)) = (&run.conditions, &other.conditions) else { return false };
    let is_metered =
        |conditions: &Conditions| conditions.all.iter().any(|condition| condition.is_in("meter") && counts(condition));
    let agrees = |condition: &Arc<Condition>| match (&condition.value, theirs.get(&condition.name)) {
        (Value::Array(ours), Some(Value::Array(theirs))) => ours.iter().all(|item| theirs.contains(item)),
        (ours, theirs) => Some(ours) == theirs,
    };
    let seen = ours.all.iter().filter(|condition| is_seen_at_end(condition) && counts(condition));
    (run.is_unfinished() || is_metered(ours) == is_metered(theirs)) && seen.into_iter().all(agrees)
}

fn key<'a>(run: &'a Run, counts: &dyn Fn(&Condition) -> bool) -> Key<'a> {
    match (&run.conditions, &run.ending) {
        (Some(conditions), _) => {
            let ids = conditions.all.iter().filter(|condition| counts(condition)).map(|condition| condition.id);
            Key::Conditions(ids.collect(), &conditions.gaps)
        }
        (None, Some(_)) => Key::NotStarted,
        (None, None) => Key::NoReceipt { format: run.format, models: &run.models },
    }
}

fn describe<'a>(runs: impl Iterator<Item = &'a Run> + Clone, counts: &dyn Fn(&Condition) -> bool) -> Group {
    let first = runs.clone().next().expect("a group has a run");
    let models = runs.clone().flat_map(|run| &run.models).map(String::as_str).unique().collect_vec();
    let (program, gaps, pooling) = match (&first.conditions, &first.ending) {
        (Some(conditions), _) => {
            let masked = conditions.all.iter().filter(|condition| condition.is_masked && counts(condition));
            let masked = masked.map(|condition| format!("{}, which was masked", condition.name));
            let gaps = conditions.gaps.iter().map(|gap| safe_line(gap)).chain(masked).collect_vec();
            let program = [conditions.program().or(Some("unrecorded program")), conditions.of_agent("version")];
            let pooling = match (gaps.is_empty(), conditions.agent.is_some()) {
                (true, true) => Pooling::Yes,
                (true, false) => Pooling::AsRecorded,
                (false, _) => Pooling::No,
            };
            (safe_line(&program.iter().flatten().join(" ")), gaps, pooling)
        }
        (None, Some(_)) => ("not started".into(), Vec::new(), Pooling::No),
        (None, None) => (first.format.into(), vec!["any condition, since there is no receipt".into()], Pooling::No),
    };
    let name = if models.is_empty() { program } else { format!("{program}, {}", text::some_of(&models, 2)) };
    Group { id: String::new(), name, conditions: BTreeMap::new(), pooling, gaps, totals: Totals::of(runs) }
}

/// All of one agent's conditions differ from another's, which says nothing. So those are compared within a program.
fn add_differences(groups: &mut [Group], conditions: &[Option<Arc<Conditions>>], counts: &dyn Fn(&Condition) -> bool) {
    let is_of_program =
        |condition: &Condition| condition.name != "program.name" && OF_PROGRAM.iter().any(|name| condition.is_in(name));
    let all = conditions.iter().enumerate().filter_map(|(index, it)| Some((index, it.as_deref()?))).collect_vec();
    compare(groups, &all, &|condition| counts(condition) && !is_of_program(condition));
    for peers in all.into_iter().into_group_map_by(|(_, conditions)| conditions.get("program.name")).values() {
        compare(groups, peers, &|condition| counts(condition) && is_of_program(condition));
    }
}

/// Gives each of these groups the `compared` conditions that not all of them share.
fn compare(groups: &mut [Group], peers: &[(usize, &Conditions)], compared: &dyn Fn(&Condition) -> bool) {
    let all =
        || peers.iter().flat_map(|(index, conditions)| conditions.all.iter().map(move |condition| (*index, condition)));
    let mut holders = vec![0; all().map(|(_, condition)| condition.id + 1).max().unwrap_or(0)];
    all().for_each(|(_, condition)| holders[condition.id] += 1);
    let mut names = BTreeSet::new();
    for (index, condition) in all().filter(|(_, condition)| holders[condition.id] < peers.len() && compared(condition))
    {
        groups[index].conditions.insert(condition.name.clone(), condition.value.clone());
        names.insert(&condition.name);
    }
    if names.len() <= MAX_LACKED {
        for ((index, _), name) in peers.iter().cartesian_product(&names) {
            groups[*index].conditions.entry((*name).clone()).or_default();
        }
    }
}

/// Returns `a` to `z`, then `aa`, as a spreadsheet names its columns.
fn letters(number: usize) -> String {
    let last = char::from(b'a' + (number % 26) as u8);
    if number < 26 { last.into() } else { format!("{}{last}", letters(number / 26 - 1)) }
}
