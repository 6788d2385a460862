//! What is left of a JSON document whose writer was killed.

/// Returns the object with its whole fields, and the whole items of a last field that is a list.
pub fn whole_part(torn: &str) -> Option<String> {
    let mut open = Vec::new();
    let mut cut = None;
    let (mut in_string, mut is_escaped) = (false, false);
    for (at, byte) in torn.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'{' | b'[' => open.push(byte),
            b'}' | b']' => {
                open.pop();
                match open.as_slice() {
                    b"" => return None,
                    b"{" => cut = Some((at, "}")),
                    b"{[" => cut = Some((at, "]}")),
                    _ => {}
                }
            }
            _ => {}
        }
    }
    cut.map(|(at, end)| [&torn[..=at], end].concat())
}

#[test]
fn only_whole_items_are_kept() {
    for (torn, whole) in [
        (r#"{"a":{"b":"}\"]"},"c":[{"d":[1]},{"d":[2],"e"#, Some(r#"{"a":{"b":"}\"]"},"c":[{"d":[1]}]}"#)),
        (r#"{"a":{},"c":[{"d":[1]"#, Some(r#"{"a":{}}"#)),
        (r#"{"a":{"b":{}"#, None),
        (r#"{"a":{} oops}"#, None),
    ] {
        assert_eq!(whole_part(torn).as_deref(), whole, "{torn}");
    }
}
