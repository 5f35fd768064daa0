//! Each mistake gets one error, on its own token, that says the fix.

#[test]
fn mistakes_get_one_clear_error() {
    trybuild::TestCases::new().compile_fail("tests/cases/*.rs");
}
