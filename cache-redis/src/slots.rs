//! Which Cluster slot a key is in.

use std::sync::LazyLock;

pub(crate) const SLOTS: u16 = 16384;
const ANCHOR_COUNT: u16 = 64;

/// A suffix for each 64th of the slots, which puts a key there. They are part of the stored format.
pub(crate) static ANCHORS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let anchor = |zone| suffix_where(|slot| slot / (SLOTS / ANCHOR_COUNT) == zone);
    (0..ANCHOR_COUNT).map(anchor).collect()
});

/// The first hash tag of digits whose slot `is_wanted`. Every slot has one below 110,000.
pub(crate) fn suffix_where(is_wanted: impl Fn(u16) -> bool) -> String {
    let number = (0..110_000).find(|it| is_wanted(slot_of(itoa::Buffer::new().format(*it))));
    format!("{{{}}}", number.unwrap_or(0))
}

/// The part of the key that decides its slot.
pub(crate) fn hash_tag(key: &str) -> &str {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    tag.map(|(tag, _)| tag).filter(|tag| !tag.is_empty()).unwrap_or(key)
}

pub(crate) fn slot_of(key: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag(key).as_bytes()) % SLOTS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_match_the_cluster_specification() {
        assert_eq!(slot_of("123456789"), 0x31c3);
        assert_eq!(slot_of("a{123456789}:next"), 0x31c3);
        assert_ne!(slot_of("{}123456789"), slot_of("{}12345678"));
    }

    #[test]
    fn the_anchors_are_pinned_and_every_slot_has_a_suffix() {
        assert_eq!([&ANCHORS[0], &ANCHORS[63]], ["{10}", "{40}"]);
        let slots: std::collections::HashSet<_> =
            (0..110_000).map(|number: u32| slot_of(&number.to_string())).collect();
        assert_eq!(slots.len(), usize::from(SLOTS));
    }
}
