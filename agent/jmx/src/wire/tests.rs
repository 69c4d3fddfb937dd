use super::{
    DecodeError, Reply,
    call::Call,
    samples::*,
    stream::{MAX_DEPTH, MAX_ITEMS},
};
use crate::Value;

fn reply(body: &[u8]) -> Result<Reply, DecodeError> {
    Reply::read(&mut &framed(1, body)[..]).map(|returned| returned.unwrap())
}

fn value(body: &[u8]) -> Result<Value, DecodeError> {
    reply(body)?.value()
}

#[test]
fn composite_data_becomes_named_members() {
    assert_eq!(value(&heap_usage()).unwrap().member("used"), Some(&Value::Integer(7)));
}

#[test]
fn strings_are_modified_utf8_in_both_directions() {
    let encoded = b"\x74\x00\x08\xc0\x80\xed\xa0\xbd\xed\xb8\x80";
    assert_eq!(value(encoded).unwrap().as_text(), Some("\0😀"));

    let mut call = Vec::new();
    Call::get_attribute(&"d:k=v".parse().unwrap(), "\0😀").write(&[0; 22], &mut call);
    assert!(call.ends_with(&[encoded, NULL].concat()));
}

#[test]
fn a_reply_ends_exactly_where_the_next_begins() {
    let bytes = [framed(2, &self_caused_exception()), framed(1, &long(-1))].concat();
    let mut input = &bytes[..];
    let thrown = Reply::read(&mut input).unwrap().err().unwrap();
    assert_eq!(thrown.to_string(), "java.lang.Error: boom");
    assert_eq!(Reply::read(&mut input).unwrap().unwrap().value().unwrap(), Value::Integer(-1));
    assert!(input.is_empty());
}

#[test]
fn a_stub_gives_its_port_and_whether_it_is_tls() {
    let stub = reply(&stub()).unwrap().stub().unwrap();
    assert_eq!((stub.port, stub.object, stub.tls), (9999, [5; 22], true));
}

#[test]
fn nesting_is_accepted_up_to_the_limit() {
    let nested = |levels: usize| {
        let inner = [vec![0x75], handle(0), vec![0, 0, 0, 1]].concat().repeat(levels - 2);
        [array_head(1), inner, NULL.to_vec()].concat()
    };
    assert!(value(&nested(MAX_DEPTH)).is_ok());
    assert!(matches!(value(&nested(MAX_DEPTH + 1)), Err(DecodeError::TooDeep)));
}

#[test]
fn a_huge_length_is_refused_before_its_bytes_arrive() {
    assert!(matches!(value(&array_head(u32::MAX)), Err(DecodeError::TooManyItems)));
    assert!(matches!(value(&[0x7C, 0xFF, 0, 0, 0, 0, 0, 0, 0]), Err(DecodeError::TooLong)));
    assert!(matches!(value(&[0x7A, 0x7F, 0, 0, 0]), Err(DecodeError::TooLong)));
}

#[test]
fn handles_are_capped() {
    let list = class("java.util.ArrayList", 3, &[], NULL);
    let endless = object(&list, &[&string("").repeat(MAX_ITEMS)]);
    assert!(matches!(value(&endless), Err(DecodeError::TooManyItems)));
    assert!(matches!(value(&handle(0)), Err(DecodeError::Expected(_))));
}

#[test]
fn cycles_and_shared_nodes_cannot_blow_up() {
    assert!(matches!(value(&[array_head(1), handle(1)].concat()), Err(DecodeError::TooDeep)));

    // Each array holds the one before it twice: a few hundred bytes, 2^30 leaves.
    let mut doubling = array_head(31);
    doubling.extend(string("leaf"));
    for previous in 2..32 {
        doubling.extend(
            [vec![0x75], handle(0), vec![0, 0, 0, 2], handle(previous), handle(previous)].concat(),
        );
    }
    assert!(matches!(value(&doubling), Err(DecodeError::TooManyItems)));
}

#[test]
fn data_that_cannot_be_skipped_is_an_error() {
    let instant = object(&class("java.time.Ser", 4, &[], NULL), &[&[2, 0, 0]]);
    assert!(matches!(value(&instant), Err(DecodeError::Externalizable(_))));
    assert!(matches!(value(&[array_head(1), vec![0x7B]].concat()), Err(DecodeError::Aborted)));
}

#[test]
fn every_truncation_is_an_early_end() {
    let whole = framed(1, &heap_usage());
    for length in 0..whole.len() {
        assert!(matches!(Reply::read(&mut &whole[..length]), Err(DecodeError::Io(_))), "{length}");
    }
}
