//! An input is a byte that picks a return or an exception, and then a serialized object.

use crate::{
    DecodeError,
    wire::{Reply, samples::*},
};

pub fn seeds() -> Vec<Vec<u8>> {
    let returned = [
        heap_usage(),
        attributes(),
        stub(),
        names(&["d:k=v", r#"d:k="a,b",t=é"#]),
        registration("d:k=v"),
        [array_head(2), long(1), handle(1)].concat(),
    ];
    let thrown = [vec![2], self_caused_exception()].concat();
    returned.iter().map(|body| [&[1], &body[..]].concat()).chain([thrown]).collect()
}

pub fn check(input: &[u8]) -> bool {
    let Some((&kind, body)) = input.split_first() else { return false };
    let bytes = framed(kind, body);
    let mut rest = &bytes[..];
    let Ok(outcome) = Reply::read(&mut rest) else { return false };
    if let Ok(reply) = outcome {
        let _ = (reply.value(), reply.names(), reply.stub(), reply.notifications());
    }
    // Replies carry no length, so one byte more or less would put the next out of step.
    let whole = &bytes[..bytes.len() - rest.len()];
    assert!(Reply::read(&mut &*whole).is_ok());
    assert!(matches!(Reply::read(&mut &whole[..whole.len() - 1]), Err(DecodeError::Io(_))));
    true
}
