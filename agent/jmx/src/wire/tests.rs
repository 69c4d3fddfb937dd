use super::{
    DecodeError, Reply,
    call::Call,
    stream::{MAX_DEPTH, MAX_ITEMS},
};
use crate::Value;

const NULL: &[u8] = &[0x70];
const END: &[u8] = &[0x78];

fn utf(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes()[..], text.as_bytes()].concat()
}

fn string(text: &str) -> Vec<u8> {
    [vec![0x74], utf(text)].concat()
}

fn handle(index: u32) -> Vec<u8> {
    [&[0x71][..], &(0x7E_0000 + index).to_be_bytes()].concat()
}

fn class(name: &str, flags: u8, fields: &[(u8, &str)], parent: &[u8]) -> Vec<u8> {
    let mut out = [vec![0x72], utf(name), vec![0; 8], vec![flags, 0, fields.len() as u8]].concat();
    for (code, field) in fields {
        out.extend([vec![*code], utf(field)].concat());
        if *code == b'L' {
            out.extend(string("Ljava/lang/Object;"));
        }
    }
    [&out, NULL, END, parent].concat()
}

fn object(class: &[u8], data: &[&[u8]]) -> Vec<u8> {
    [&[0x73], class, &data.concat()].concat()
}

fn long(number: i64) -> Vec<u8> {
    let number_class = class("java.lang.Number", 2, &[], NULL);
    object(&class("java.lang.Long", 2, &[(b'J', "value")], &number_class), &[&number.to_be_bytes()])
}

fn array_head(length: u32) -> Vec<u8> {
    [vec![0x75], class("[Ljava.lang.Object;", 2, &[], NULL), length.to_be_bytes().to_vec()].concat()
}

fn heap_usage() -> Vec<u8> {
    let entries =
        [&[0x77, 4, 0, 0, 0, 2][..], &string("max"), &long(9), &string("used"), &long(7), END];
    let map = object(&class("java.util.TreeMap", 3, &[], NULL), &entries);
    object(
        &class("javax.management.openmbean.CompositeDataSupport", 2, &[(b'L', "contents")], NULL),
        &[&map],
    )
}

fn stub() -> Vec<u8> {
    let head =
        [utf("UnicastRef2"), vec![1], utf("broker.invalid"), vec![0, 0, 0x27, 0x0F]].concat();
    let factory = object(&class("javax.rmi.ssl.SslRMIClientSocketFactory", 2, &[], NULL), &[]);
    let remote = class("java.rmi.server.RemoteObject", 3, &[], NULL);
    let data = [&[0x77, head.len() as u8][..], &head, &factory, &[0x77, 23], &[5; 23], END];
    object(&class("Stub", 2, &[], &remote), &data)
}

fn self_caused_exception() -> Vec<u8> {
    let throwable = class("java.lang.Error", 2, &[(b'L', "cause"), (b'L', "detailMessage")], NULL);
    object(&throwable, &[&handle(3), &string("boom")])
}

fn framed(kind: u8, body: &[u8]) -> Vec<u8> {
    [b"\x51\xac\xed\x00\x05\x77\x0f", &[kind][..], &[0; 14], body].concat()
}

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

#[test]
fn mutated_replies_never_panic() {
    let seeds = [
        heap_usage(),
        stub(),
        self_caused_exception(),
        [array_head(2), long(1), handle(1)].concat(),
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..30_000 {
        let mut body = random.choice(&seeds).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..body.len());
            match random.u8(..4) {
                0 => body[at] = random.u8(..),
                1 => body[at] = random.u8(0x70..0x7F),
                2 => drop(body.splice(at..at, handle(random.u32(..8)))),
                _ => drop(body.remove(at)),
            }
        }
        match Reply::read(&mut &framed(random.u8(1..3), &body)[..]) {
            Ok(Ok(reply)) => {
                let _ = (reply.value(), reply.names(), reply.stub(), reply.notifications());
                accepted += 1;
            }
            Ok(Err(_)) => accepted += 1,
            Err(_) => refused += 1,
        }
    }
    assert!(accepted > 1_000 && refused > 1_000, "{accepted} accepted, {refused} refused");
}
