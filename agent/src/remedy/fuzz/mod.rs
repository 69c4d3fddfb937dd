//! Targets for `scripts/fuzz`.

pub mod journal;
pub mod leases;

#[test]
fn every_seed_is_taken() {
    assert!(journal::seeds().iter().all(|seed| journal::check(seed)));
    assert!(leases::seeds().iter().all(|seed| leases::check(seed)));
}
