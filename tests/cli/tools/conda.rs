//! Building, switching and locking.

use super::{answer, machine, tool};

#[test]
fn an_upgrade_fetches_only_what_is_new_and_rolls_back_offline() {
    let (mut m, channel) = machine();
    m.profile("tools.conda = { alpha = '1', beta = '*' }");
    tool(&m, &["check"]).expect(1);
    tool(&m, &["apply"]).expect(0);
    assert_eq!([answer(&m, "alpha"), answer(&m, "beta"), answer(&m, "base")], ["alpha 1.0", "beta 1.0", ""]);
    assert_eq!(channel.take_fetched().len(), 3);

    channel.publish("base", "1.1", &[]);
    m.profile("tools.conda = { alpha = '2' }");
    tool(&m, &["apply"]).expect(0);
    assert_eq!([answer(&m, "alpha"), answer(&m, "beta")], ["alpha 2.0", ""]);
    assert_eq!(channel.take_fetched(), ["alpha-2.0-0.conda"]);

    channel.set_down(true);
    m.preflight(&["rollback"]).expect(0);
    assert_eq!([answer(&m, "alpha"), answer(&m, "beta")], ["alpha 1.0", "beta 1.0"]);
    tool(&m, &["apply"]).expect(0);
    assert_eq!(answer(&m, "alpha"), "alpha 2.0");

    m.profile("");
    tool(&m, &["apply"]).expect(0);
    assert_eq!(answer(&m, "alpha"), "");
}
