//! State that a release has stored. `tests/fixtures/stored-N-local` and `stored-N-redis` hold a quota in format N, and
//! the status that was then printed. It has three leases, of which one is nested, a waiter and a hold.

use super::*;

const LIMITS: &str = "tokens = 1000\nrequests = 100\nconcurrency = 3\nwindow = '1000h'";

/// The settings with which the fixtures of `format` were made.
pub fn settings(format: u32) -> String {
    if format == 2 { LIMITS.into() } else { format!("{LIMITS}\ninput_tokens = 2000\noutput_tokens = 900") }
}

pub fn fixture(path: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Compares the quota's status with that in the fixture `dir`, and returns the latter.
pub fn assert_status_as_in(machine: &Machine, dir: &str) -> Value {
    let then = serde_json::from_slice::<Value>(&fixture(&format!("{dir}/status.json"))).unwrap()["quotas"][0].take();
    let shown = quota(machine, "status q --format json").expect(0);
    let now = shown.json()["quotas"][0].take();
    assert_eq!(shown.stderr, "");
    for field in ["tokens", "input_tokens", "output_tokens", "requests", "concurrency", "estimate"] {
        assert_eq!(now[field], then[field], "{field}");
    }
    let holders = |status: &Value| {
        let all = status["holders"].as_array().unwrap().iter();
        all.map(|holder| ["lease", "pid", "host", "tokens", "nested"].map(|field| holder[field].clone()))
            .collect::<Vec<_>>()
    };
    assert_eq!(holders(&now), holders(&then));
    assert!(now["hold"].as_f64() > Some(1500.0));
    then
}

/// Settles the first lease of a fixture, which reserved 300 tokens, with 100.
pub fn assert_first_lease_settles(machine: &Machine, then: &Value) {
    quota(machine, &format!("settle q {} --tokens 100", then["holders"][0]["lease"].as_str().unwrap())).expect(0);
    assert_eq!(available(machine), then["tokens"]["available"].as_i64().unwrap() + 200);
}

#[test]
fn local_state_of_formats_2_and_3_opens_whole() {
    let namespaces = regex::Regex::new(r#""namespace":\d+"#).unwrap();
    for format in [2, 3] {
        let machine = machine(&settings(format));
        let dir = format!("stored-{format}-local");
        // It is moved to this boot and this moment, and its holders to a pid namespace in which nobody can look for them.
        let text = String::from_utf8(fixture(&format!("{dir}/q.json"))).unwrap();
        let text = namespaces.replace_all(&text, r#""namespace":1"#);
        let mut record: Value = serde_json::from_str(&text).unwrap();
        quota(&machine, "reset q").expect(0);
        let fresh: Value = serde_json::from_str(&machine.read(STATE)).unwrap();
        record["boot"] = fresh["boot"].clone();
        record["state"]["stamp"] = fresh["state"]["stamp"].clone();
        machine.write(STATE, record.to_string());

        let then = assert_status_as_in(&machine, &dir);
        assert_eq!(machine.read(STATE), record.to_string());
        assert_first_lease_settles(&machine, &then);
        let upgraded: Value = serde_json::from_str(&machine.read(STATE)).unwrap();
        assert_eq!(upgraded["schema"], 3);
        assert_eq!(upgraded["state"]["queue"][0]["call"], record["state"]["queue"][0]["call"]);
    }
}
