//! SWE-bench keeps verdicts by run id, model and task, so a new patch gets the verdict of an old one.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;
use serde_json::Value;

use crate::{
    Result, bail,
    check::{Context, Finding, Probe, settings},
    error::ErrorContext,
    host::fs,
    text,
};

#[derive(Deserialize)]
struct Prediction {
    instance_id: String,
    model_name_or_path: Option<String>,
    model_patch: Option<String>,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = Vec::from_iter(super::leftover::probe(cx));
    if let Some(file) = cx.profile.stated(&settings::scorer_cache::PREDICTIONS)? {
        probes.push(Probe::new(cx.show(&file), move || observe(cx, &file)).in_workspace(cx));
    }
    Ok(probes)
}

fn observe(cx: &Context, file: &Path) -> Result<Finding> {
    let locate = |path: &Path| cx.launch.workspace.join(cx.launch.user.expand(path));
    let Some(content) = fs::read_text(&locate(file))? else { return Ok(Finding::skip("It is not written yet.")) };
    let predictions = parse(&content).map_err(|error| error.at(file.display()))?;
    let logs = locate(&cx.profile.setting(&settings::scorer_cache::LOGS)?);
    let run_id = cx.profile.stated(&settings::scorer_cache::RUN_ID)?;
    let runs = run_id.as_ref().map_or_else(|| fs::list(&logs), |id| Ok(vec![logs.join(id)]))?;
    let mut stale = BTreeMap::<_, Vec<_>>::new();
    for run in &runs {
        for prediction in &predictions {
            if prediction.is_stale_in(run)? {
                stale.entry(run.file_name().unwrap_or_default()).or_default().push(&prediction.instance_id);
            }
        }
    }
    let Some(tasks) = stale.values().next() else {
        return Ok(Finding::pass("No verdict on another patch would be reused."));
    };
    let ids: Vec<_> = stale.keys().map(|id| format!("`{}`", id.display())).collect();
    let ids = text::some_of(&ids, 3);
    let tasks = text::some_of(tasks, 3);
    let message = format!("Graded as {ids}, new patches would get the verdicts of old ones, as for {tasks}.");
    let fresh =
        format!("grade under a new run id, such as {:.8} from the file's hash", text::sha256(content.as_bytes()));
    Ok(Finding::fail_if(run_id.is_some(), message).advice(fresh))
}

/// The harness takes JSON Lines, a list, or a table by task.
fn parse(content: &str) -> Result<Vec<Prediction>> {
    let mut entries = Vec::new();
    for document in serde_json::Deserializer::from_str(content).into_iter() {
        match document.context(|| "it is not JSON")? {
            Value::Array(list) => entries.extend(list),
            Value::Object(table) if table.values().all(Value::is_object) => entries.extend(table.into_values()),
            one @ Value::Object(_) => entries.push(one),
            _ => bail!("it holds something other than predictions"),
        }
    }
    let read = |(entry, number)| serde_json::from_value(entry).context(|| format!("prediction {number}"));
    entries.into_iter().zip(1..).map(read).collect()
}

impl Prediction {
    /// A verdict on the same patch is an evaluation that is being resumed. An empty patch is never graded.
    fn is_stale_in(&self, run: &Path) -> Result<bool> {
        let model = self.model_name_or_path.as_deref().unwrap_or("None").replace('/', "__");
        let dir = run.join(model).join(&self.instance_id);
        let patch = self.model_patch.as_deref().unwrap_or_default();
        if patch.is_empty() || !fs::exists(&dir.join("report.json"))? {
            return Ok(false);
        }
        Ok(fs::read(&dir.join("patch.diff"))? != Some(patch.into()))
    }
}
