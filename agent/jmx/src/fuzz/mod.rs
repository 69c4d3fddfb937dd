//! Targets for `scripts/fuzz`.

pub mod name;
pub mod reply;

#[test]
fn every_seed_is_taken() {
    assert!(name::seeds().iter().all(|seed| name::check(seed)));
    assert!(reply::seeds().iter().all(|seed| reply::check(seed)));
}
