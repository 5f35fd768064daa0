//! The compile error for a function that has a handle and no `name`. It shows the default name, of which
//! the macro knows all but the module, so the text is put together in a constant.

/// # Panics
///
/// Always, with `before`, `module` as a default name spells it, and `after`.
pub const fn require_name(before: &str, module: &str, after: &str) {
    let (mut text, mut length) = ([0; 2048], 0);
    let (parts, mut part) = ([before.as_bytes(), module.as_bytes(), after.as_bytes()], 0);
    while part < parts.len() {
        let mut rest = parts[part];
        while length < text.len() {
            (text[length], rest) = match rest {
                [] => break,
                [b':', b':', rest @ ..] if part == 1 => (b'.', rest),
                [byte, rest @ ..] => (*byte, rest),
            };
            length += 1;
        }
        part += 1;
    }
    match str::from_utf8(text.split_at(length).0) {
        Ok(text) => panic!("{}", text),
        Err(_) => panic!("{}", before),
    }
}
