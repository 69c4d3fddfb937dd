//! The reply to one call, and the few shapes that this client expects in one.

use std::io::Read;

use super::{
    ObjectId,
    graph::{Element, Graph, Node, Object},
    stream::{DecodeError, Decoded, Decoder, MAX_BYTES},
};
use crate::{Change, JavaException, ObjectName, Value};

const HEAD: &[u8] = b"\x51\xac\xed\x00\x05\x77\x0f";
const CAUSE_FIELDS: [&str; 5] = ["detail", "runtimeException", "exception", "error", "cause"];
const MAX_CAUSES: usize = 8;
const MAX_MESSAGE_CHARACTERS: usize = 300;

pub(crate) struct Reply {
    graph: Graph,
    root: Element,
    id: [u8; 14],
}

/// Where a remote object lives. The advertised host is left out, so that it cannot be dialled.
pub(crate) struct Stub {
    pub port: u16,
    pub object: ObjectId,
    pub tls: bool,
}

pub(crate) struct Notifications {
    /// The oldest sequence number still in the JVM's buffer.
    pub earliest: i64,
    pub next: i64,
    pub changes: Vec<Change>,
}

impl Reply {
    /// Reads the reply to a method that returns a value. After an exception, the next reply can
    /// still be read.
    pub(crate) fn read(input: &mut impl Read) -> Decoded<Result<Self, JavaException>> {
        let mut head = [0; 8];
        input.read_exact(&mut head)?;
        if !head.starts_with(HEAD) {
            return Err(DecodeError::Expected("the start of a reply"));
        }
        let mut id = [0; 14];
        input.read_exact(&mut id)?;
        let (graph, root) = Decoder::decode(input)?;
        let reply = Self { graph, root, id };
        Ok(if head[7] == 1 { Ok(reply) } else { Err(reply.exception()) })
    }

    /// Lets the JVM unpin the stub in this reply, which it would otherwise hold for 5 minutes.
    pub(crate) fn acknowledgement(&self) -> Vec<u8> {
        [&[0x54][..], &self.id].concat()
    }

    pub(crate) fn value(&self) -> Decoded<Value> {
        self.graph.value(&self.root)
    }

    /// Names that this client cannot represent are left out.
    pub(crate) fn names(&self) -> Decoded<Vec<ObjectName>> {
        let set = self.graph.object(&self.root).ok_or(DecodeError::Expected("a set of names"))?;
        self.names_of(set.members()).map(|names| names.into_iter().flatten().collect())
    }

    pub(crate) fn stub(&self) -> Decoded<Stub> {
        self.find_stub().ok_or(DecodeError::Expected("a remote reference"))
    }

    pub(crate) fn notifications(&self) -> Decoded<Notifications> {
        let malformed = || DecodeError::Expected("a batch of notifications");
        let result = self.graph.object(&self.root).ok_or_else(malformed)?;
        let (&Element::Integer(earliest), &Element::Integer(next), Some(Node::Array(targeted))) = (
            result.field("earliestSequenceNumber"),
            result.field("nextSequenceNumber"),
            self.graph.node(result.field("targetedNotifications")),
        ) else {
            return Err(malformed());
        };
        let event = |each| self.graph.object(self.graph.object(each)?.field("notif"));
        let events: Vec<&Object> = targeted.iter().filter_map(event).collect();
        let names = self.names_of(events.iter().map(|event| event.field("objectName")))?;
        let changes = events.iter().zip(names).filter_map(|(event, name)| {
            match &**self.graph.text(event.field("type"))? {
                "JMX.mbean.registered" => name.map(Change::Registered),
                "JMX.mbean.unregistered" => name.map(Change::Unregistered),
                _ => None,
            }
        });
        Ok(Notifications { earliest, next, changes: changes.collect() })
    }

    /// Parsing copies each name, so a long one that is referred to many times counts each time.
    fn names_of<'a>(
        &self,
        items: impl Iterator<Item = &'a Element>,
    ) -> Decoded<Vec<Option<ObjectName>>> {
        let texts: Vec<_> = items.map(|item| self.graph.text(item)).collect();
        let total_bytes: u64 = texts.iter().flatten().map(|text| text.len() as u64).sum();
        if total_bytes > MAX_BYTES {
            return Err(DecodeError::TooLong);
        }
        Ok(texts.into_iter().map(|text| text?.parse().ok()).collect())
    }

    fn find_stub(&self) -> Option<Stub> {
        let stub = self.graph.object(&self.root)?;
        // A dynamic proxy keeps the reference in its handler; a generated stub, in itself.
        let holder = self.graph.object(stub.field("h")).unwrap_or(stub);
        let blocks = holder.custom.iter().filter_map(|item| match item {
            Element::Block(bytes) => Some(&bytes[..]),
            _ => None,
        });
        let raw = blocks.collect::<Vec<_>>().concat();
        let (kind, rest) = split_text(&raw)?;
        let (_host, rest) = split_text(if kind == b"UnicastRef2" { rest.get(1..)? } else { rest })?;
        let (port, rest) = rest.split_first_chunk()?;
        Some(Stub {
            port: u32::from_be_bytes(*port).try_into().ok()?,
            object: *rest.first_chunk()?,
            tls: holder.members().any(|factory| self.graph.object(factory).is_some()),
        })
    }

    fn exception(&self) -> JavaException {
        let outermost = self.graph.object(&self.root);
        let causes = std::iter::successors(outermost, |thrown| {
            CAUSE_FIELDS.iter().find_map(|field| self.graph.object(thrown.field(field)))
        });
        let messages = causes.take(MAX_CAUSES).map(|thrown| thrown.field("detailMessage"));
        let message = messages.filter_map(|message| self.graph.text(message)).last();
        JavaException {
            class: outermost.map_or("", |thrown| &thrown.class.name).to_owned(),
            message: message.map_or("", |text| text).chars().take(MAX_MESSAGE_CHARACTERS).collect(),
        }
    }
}

fn split_text(raw: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = raw.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(*length).into())
}
