//! Targets for `scripts/fuzz`.

/// An input is the record batches of a fetch.
pub mod batch {
    use crate::{
        kafka::batch::{decode, encode},
        series::WallTime,
    };

    fn batch(base: i64, value: &[u8]) -> Vec<u8> {
        [&base.to_be_bytes(), &encode(value, WallTime::from_millis(7)).unwrap()[8..]].concat()
    }

    pub fn seeds() -> Vec<Vec<u8>> {
        vec![batch(0, b"one"), [batch(4, b""), batch(5, &[9; 200]), batch(i64::MAX, b"z")].concat()]
    }

    pub fn check(input: &[u8]) -> bool {
        let records = decode(input, 0);
        assert!(records.is_sorted_by(|one, next| one.offset < next.offset));
        assert!(records.iter().map(|each| each.value.len() + 1).sum::<usize>() <= input.len());
        if let Some(middle) = records.get(records.len() / 2) {
            assert_eq!(decode(input, middle.offset), records[records.len() / 2..]);
            assert_eq!(decode(&batch(middle.offset, &middle.value), 0)[0].value, middle.value);
        }
        !records.is_empty()
    }
}

/// An input is a byte that picks a request, one that picks its version, and the reply. The decoder
/// is a crate's, and what is ours is the guard that keeps it from reserving without bound.
pub mod reply {
    use crate::kafka::requests::DECODERS;

    /// For each request in its oldest and newest version, some bytes that happen to be a reply.
    pub fn seeds() -> Vec<Vec<u8>> {
        let mut random = fastrand::Rng::with_seed(1);
        let kinds = (0..DECODERS.len() as u8).flat_map(|kind| [[kind, 0], [kind, u8::MAX]]);
        let seed = |head: [u8; 2]| {
            let guess = || {
                let body = (0..100).map(|_| [0, 0, 0, 1, 1, 1, 2][random.usize(..7)]);
                Vec::from_iter(head.into_iter().chain(body))
            };
            std::iter::repeat_with(guess).take(100_000).find(|input| check(input)).unwrap()
        };
        kinds.map(seed).collect()
    }

    pub fn check(input: &[u8]) -> bool {
        let [kind, later, body @ ..] = input else { return false };
        let (_, decodes) = DECODERS[usize::from(*kind) % DECODERS.len()];
        decodes([&[0; 4], body].concat().into(), *later)
    }
}

#[test]
fn every_seed_is_taken() {
    assert!(batch::seeds().iter().all(|seed| batch::check(seed)));
    assert!(reply::seeds().iter().all(|seed| reply::check(seed)));
}
