//! The stack of frames, with no cache around it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::*;
use crate::deps::Moment;

const ENGINE: usize = 1;

fn load(key: u64) -> Load {
    let facts = LoadFacts {
        changes_before: Default::default(),
        engine: ENGINE,
        began: Moment::default(),
        holds_permit: false,
        has_lease: false,
        awaits_stale_inputs: false,
    };
    Load { facts, keys: KeyHashes::One(Some(key)), inputs: None }
}

#[test]
fn a_load_has_inputs_only_once_a_call_asks_and_keeps_them_between_polls() {
    let mut load = load(7);
    load.around(|| assert!(!is_plain()));
    assert!(load.inputs.is_none() && !is_inside_any());
    let [first, second] = [(); 2].map(|()| load.around(enclosing_load).unwrap().inputs);
    assert!(Arc::ptr_eq(&first, &second) && Arc::ptr_eq(&first, &load.inputs.unwrap()));
}

#[test]
fn untracked_hides_the_load_but_not_its_key() {
    load(7).around(|| {
        Frame::Untracked.around(|| {
            assert!(is_plain() && enclosing_load().is_none());
            assert!(is_loading(ENGINE, || 7));
        });
    });
}

#[test]
fn a_refresh_ends_at_the_next_load_and_a_bypass_does_not() {
    for (control, inside) in
        [(Control::Refresh, Control::Usual), (Control::Bypass, Control::Bypass)]
    {
        Frame::Control(control).around(|| {
            assert!(current().control == control);
            assert!(load(7).around(current).control == inside);
        });
    }
}

#[test]
fn every_enclosing_key_is_found_at_any_depth() {
    fn descend(depth: u64) {
        let found = |engine| (0..50).filter(|key| is_loading(engine, || *key)).count() as u64;
        assert_eq!([found(ENGINE), found(ENGINE + 1)], [depth, 0]);
        if depth < 40 {
            load(depth).around(|| descend(depth + 1));
            assert_eq!(found(ENGINE), depth);
        }
    }
    descend(0);
}

#[test]
fn a_panic_leaves_no_frame_behind() {
    let inner = || Frame::Untracked.around(|| panic!("the body fails"));
    assert!(catch_unwind(AssertUnwindSafe(|| load(7).around(inner))).is_err());
    assert!(!is_inside_any() && !is_loading(ENGINE, || 7));
}

#[test]
fn a_carried_task_is_inside_its_load_until_that_ends() {
    let mut load = load(7);
    let mut carried = load.around(Carried::from_caller);
    let inputs = load.inputs.unwrap();
    assert!(Arc::ptr_eq(&carried.around(enclosing_load).unwrap().inputs, &inputs));
    inputs.finish();
    assert!(carried.around(enclosing_load).is_none());
}
