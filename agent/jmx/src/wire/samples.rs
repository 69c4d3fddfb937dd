//! Replies as a JVM would write them, for tests and as seeds for the fuzzer.

pub(crate) const NULL: &[u8] = &[0x70];
pub(crate) const END: &[u8] = &[0x78];

pub(crate) fn utf(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes()[..], text.as_bytes()].concat()
}

pub(crate) fn string(text: &str) -> Vec<u8> {
    [vec![0x74], utf(text)].concat()
}

pub(crate) fn handle(index: u32) -> Vec<u8> {
    [&[0x71][..], &(0x7E_0000 + index).to_be_bytes()].concat()
}

pub(crate) fn class(name: &str, flags: u8, fields: &[(u8, &str)], parent: &[u8]) -> Vec<u8> {
    let mut out = [vec![0x72], utf(name), vec![0; 8], vec![flags, 0, fields.len() as u8]].concat();
    for (code, field) in fields {
        out.extend([vec![*code], utf(field)].concat());
        if *code == b'L' {
            out.extend(string("Ljava/lang/Object;"));
        }
    }
    [&out, NULL, END, parent].concat()
}

pub(crate) fn object(class: &[u8], data: &[&[u8]]) -> Vec<u8> {
    [&[0x73], class, &data.concat()].concat()
}

pub(crate) fn long(number: i64) -> Vec<u8> {
    let number_class = class("java.lang.Number", 2, &[], NULL);
    object(&class("java.lang.Long", 2, &[(b'J', "value")], &number_class), &[&number.to_be_bytes()])
}

pub(crate) fn array_head(length: u32) -> Vec<u8> {
    [vec![0x75], class("[Ljava.lang.Object;", 2, &[], NULL), length.to_be_bytes().to_vec()].concat()
}

pub(crate) fn heap_usage() -> Vec<u8> {
    let entries =
        [&[0x77, 4, 0, 0, 0, 2][..], &string("max"), &long(9), &string("used"), &long(7), END];
    let map = object(&class("java.util.TreeMap", 3, &[], NULL), &entries);
    object(
        &class("javax.management.openmbean.CompositeDataSupport", 2, &[(b'L', "contents")], NULL),
        &[&map],
    )
}

pub(crate) fn stub() -> Vec<u8> {
    let head =
        [utf("UnicastRef2"), vec![1], utf("broker.invalid"), vec![0, 0, 0x27, 0x0F]].concat();
    let factory = object(&class("javax.rmi.ssl.SslRMIClientSocketFactory", 2, &[], NULL), &[]);
    let remote = class("java.rmi.server.RemoteObject", 3, &[], NULL);
    let data = [&[0x77, head.len() as u8][..], &head, &factory, &[0x77, 23], &[5; 23], END];
    object(&class("Stub", 2, &[], &remote), &data)
}

pub(crate) fn self_caused_exception() -> Vec<u8> {
    let throwable = class("java.lang.Error", 2, &[(b'L', "cause"), (b'L', "detailMessage")], NULL);
    object(&throwable, &[&handle(3), &string("boom")])
}

pub(crate) fn framed(kind: u8, body: &[u8]) -> Vec<u8> {
    [b"\x51\xac\xed\x00\x05\x77\x0f", &[kind][..], &[0; 14], body].concat()
}

pub(crate) fn names(names: &[&str]) -> Vec<u8> {
    let members = Vec::from_iter(names.iter().flat_map(|each| name(each)));
    object(&class("java.util.HashSet", 3, &[], NULL), &[&members, END])
}

pub(crate) fn attributes() -> Vec<u8> {
    let attribute =
        class("javax.management.Attribute", 2, &[(b'L', "name"), (b'L', "value")], NULL);
    let count = object(&attribute, &[&string("Count"), &long(3)]);
    object(&class("javax.management.AttributeList", 3, &[], NULL), &[&count, END])
}

pub(crate) fn registration(bean: &str) -> Vec<u8> {
    let event = class("Event", 2, &[(b'L', "type"), (b'L', "objectName")], NULL);
    let event = object(&event, &[&string("JMX.mbean.registered"), &name(bean)]);
    let targeted = object(&class("Targeted", 2, &[(b'L', "notif")], NULL), &[&event]);
    let fields = [
        (b'J', "earliestSequenceNumber"),
        (b'J', "nextSequenceNumber"),
        (b'L', "targetedNotifications"),
    ];
    object(&class("Result", 2, &fields, NULL), &[&[0; 16], &array_head(1), &targeted])
}

fn name(text: &str) -> Vec<u8> {
    object(&class("javax.management.ObjectName", 3, &[], NULL), &[&string(text), END])
}
