//! Each mistake gets one error, on its own token, that says the fix.

#[test]
fn mistakes_get_one_clear_error() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/ui/*.rs");
    if cfg!(feature = "redis") {
        cases.compile_fail("tests/ui/redis/*.rs");
    }
}
