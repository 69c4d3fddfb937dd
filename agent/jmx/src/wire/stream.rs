//! The Java serialization grammar. It builds a graph of plain data and knows no class.
//!
//! A length field alone allocates nothing. Memory grows only with the bytes that have arrived, and
//! those bytes, the nesting and the number of items all have limits.

use std::{
    io::{self, Read},
    sync::Arc,
};

use super::graph::{Class, Element, Field, Graph, Node, Object};

pub(super) const MAX_BYTES: u64 = 32 << 20;
pub(super) const MAX_DEPTH: usize = 48;
/// Bounds handles too, since each belongs to an item. A listing takes three items a name.
pub(super) const MAX_ITEMS: usize = 1 << 20;

const FIRST_HANDLE: u32 = 0x7E_0000;
const END: u8 = 0x78;
const HAS_WRITE_METHOD: u8 = 0x01;
const EXTERNALIZABLE: u8 = 0x04;
const FRAMED: u8 = 0x08;

/// After any of these the position in the stream is lost, so the socket must be dropped.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is larger than 32 MiB")]
    TooLong,
    #[error("it nests deeper than 48 levels")]
    TooDeep,
    #[error("it holds more than 1,048,576 items")]
    TooManyItems,
    #[error("this reply and the earlier ones take more than 64 MiB")]
    TotalTooLarge,
    #[error("more than 1,000,000 beans match")]
    TooManyBeans,
    #[error("the JVM could not serialize the value")]
    Aborted,
    #[error("the class {0} has its own format, which the agent cannot read")]
    Externalizable(Arc<str>),
    #[error("the agent expected {0}")]
    Expected(&'static str),
}

pub(super) type Decoded<T> = Result<T, DecodeError>;

pub(super) struct Decoder<R> {
    input: R,
    bytes_left: u64,
    items: usize,
    depth: usize,
    graph: Graph,
    /// The last text or block. A reply has many short ones, which share this memory.
    raw: Vec<u8>,
}

impl<R: Read> Decoder<R> {
    pub(super) fn decode(input: R) -> Decoded<(Graph, Element)> {
        let (graph, raw) = (Graph::default(), Vec::with_capacity(256));
        let mut decoder = Self { input, bytes_left: MAX_BYTES, items: 0, depth: 0, graph, raw };
        let root = decoder.item()?;
        Ok((decoder.graph, root))
    }

    fn item(&mut self) -> Decoded<Element> {
        let [tag] = self.fixed()?;
        self.tagged(tag)
    }

    fn tagged(&mut self, tag: u8) -> Decoded<Element> {
        self.count_item()?;
        if self.depth == MAX_DEPTH {
            return Err(DecodeError::TooDeep);
        }
        self.depth += 1;
        let item = match tag {
            0x70 => Ok(Element::Null),
            0x71 => self.reference(),
            0x72 => self.class(Self::named_class),
            0x73 => self.object(),
            0x74 => self.short_text().map(|text| self.graph.add(Node::Text(text))),
            0x75 => self.array(),
            0x76 => self.class_item().map(|class| self.graph.add(Node::Text(class.name.clone()))),
            0x77 => self.sized::<1>().map(|raw| Element::Block(raw.into())),
            0x7A => self.sized::<4>().map(|raw| Element::Block(raw.into())),
            0x7B => Err(DecodeError::Aborted),
            0x7C => self.sized::<8>().map(text).map(|text| self.graph.add(Node::Text(text))),
            0x7D => self.class(Self::proxy_class),
            0x7E => self.constant(),
            _ => Err(DecodeError::Expected("a serialization tag")),
        };
        self.depth -= 1;
        item
    }

    fn reference(&mut self) -> Decoded<Element> {
        let index = u32::from_be_bytes(self.fixed()?).wrapping_sub(FIRST_HANDLE);
        self.graph.handle(index as usize).ok_or(DecodeError::Expected("a handle already given out"))
    }

    fn class(&mut self, describe: fn(&mut Self) -> Decoded<Class>) -> Decoded<Element> {
        let slot = self.graph.reserve();
        let mut class = describe(self)?;
        self.items_until_end(&mut Vec::new())?;
        class.parent = match self.item()? {
            Element::Null => None,
            parent => Some(self.as_class(&parent)?),
        };
        if class.hierarchy().count() > MAX_DEPTH {
            return Err(DecodeError::TooDeep);
        }
        Ok(self.graph.fill(slot, Node::Class(Arc::new(class))))
    }

    fn named_class(&mut self) -> Decoded<Class> {
        let name = self.short_text()?;
        let [.., flags] = self.fixed::<9>()?;
        let mut fields = Vec::new();
        for _ in 0..u16::from_be_bytes(self.fixed()?) {
            self.count_item()?;
            let [code] = self.fixed()?;
            fields.push(Field { code, name: self.short_text()? });
            if matches!(code, b'L' | b'[') {
                self.item()?;
            }
        }
        Ok(Class { name, flags, fields, parent: None })
    }

    fn proxy_class(&mut self) -> Decoded<Class> {
        for _ in 0..u32::from_be_bytes(self.fixed()?) {
            self.count_item()?;
            self.short_text()?;
        }
        Ok(Class { name: "proxy".into(), flags: 0, fields: Vec::new(), parent: None })
    }

    fn class_item(&mut self) -> Decoded<Arc<Class>> {
        let item = self.item()?;
        self.as_class(&item)
    }

    fn as_class(&self, item: &Element) -> Decoded<Arc<Class>> {
        match self.graph.node(item) {
            Some(Node::Class(class)) => Ok(class.clone()),
            _ => Err(DecodeError::Expected("a class")),
        }
    }

    fn object(&mut self) -> Decoded<Element> {
        let class = self.class_item()?;
        let slot = self.graph.reserve();
        let mut object = Object { class: class.clone(), fields: Vec::new(), custom: Vec::new() };
        match (class.flags & EXTERNALIZABLE, class.flags & FRAMED) {
            (0, _) => self.object_data(&class, &mut object)?,
            (_, 0) => return Err(DecodeError::Externalizable(class.name.clone())),
            _ => self.items_until_end(&mut object.custom)?,
        }
        Ok(self.graph.fill(slot, Node::Object(object)))
    }

    fn object_data(&mut self, class: &Class, object: &mut Object) -> Decoded<()> {
        let hierarchy: Vec<&Class> = class.hierarchy().collect();
        for level in hierarchy.into_iter().rev() {
            for field in &level.fields {
                object.fields.push((field.name.clone(), self.typed(field.code)?));
            }
            if level.flags & HAS_WRITE_METHOD != 0 {
                self.items_until_end(&mut object.custom)?;
            }
        }
        Ok(())
    }

    fn array(&mut self) -> Decoded<Element> {
        let class = self.class_item()?;
        let slot = self.graph.reserve();
        let code = *class.name.as_bytes().get(1).ok_or(DecodeError::Expected("an array class"))?;
        let length = u32::from_be_bytes(self.fixed()?) as usize;
        if length > MAX_ITEMS {
            return Err(DecodeError::TooManyItems);
        }
        let elements = (0..length).map(|_| self.typed(code)).collect::<Decoded<_>>()?;
        Ok(self.graph.fill(slot, Node::Array(elements)))
    }

    fn constant(&mut self) -> Decoded<Element> {
        self.class_item()?;
        let slot = self.graph.reserve();
        let name = self.item()?;
        let name = self.graph.text(&name).ok_or(DecodeError::Expected("an enum constant"))?;
        Ok(self.graph.fill(slot, Node::Text(name.clone())))
    }

    /// A field or an array element, by its JVM type code.
    fn typed(&mut self, code: u8) -> Decoded<Element> {
        if matches!(code, b'L' | b'[') {
            return self.item();
        }
        self.count_item()?;
        Ok(match code {
            b'Z' => Element::Bool(self.fixed()? != [0]),
            b'B' => Element::Integer(i8::from_be_bytes(self.fixed()?).into()),
            b'C' => Element::Integer(u16::from_be_bytes(self.fixed()?).into()),
            b'S' => Element::Integer(i16::from_be_bytes(self.fixed()?).into()),
            b'I' => Element::Integer(i32::from_be_bytes(self.fixed()?).into()),
            b'J' => Element::Integer(i64::from_be_bytes(self.fixed()?)),
            b'F' => Element::Float(f32::from_be_bytes(self.fixed()?).into()),
            b'D' => Element::Float(f64::from_be_bytes(self.fixed()?)),
            _ => return Err(DecodeError::Expected("a type code")),
        })
    }

    fn items_until_end(&mut self, items: &mut Vec<Element>) -> Decoded<()> {
        loop {
            match self.fixed()? {
                [END] => return Ok(()),
                [tag] => items.push(self.tagged(tag)?),
            }
        }
    }

    fn short_text(&mut self) -> Decoded<Arc<str>> {
        self.sized::<2>().map(text)
    }

    /// Bytes that follow their own length, which is `N` bytes wide.
    fn sized<const N: usize>(&mut self) -> Decoded<&[u8]> {
        let length = self.fixed::<N>()?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        self.count_bytes(length)?;
        self.raw.clear();
        if (&mut self.input).take(length).read_to_end(&mut self.raw)? as u64 != length {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(&self.raw)
    }

    fn fixed<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        self.count_bytes(N as u64)?;
        let mut raw = [0; N];
        self.input.read_exact(&mut raw)?;
        Ok(raw)
    }

    fn count_bytes(&mut self, bytes: u64) -> Decoded<()> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(DecodeError::TooLong)?;
        Ok(())
    }

    fn count_item(&mut self) -> Decoded<()> {
        self.items += 1;
        if self.items > MAX_ITEMS { Err(DecodeError::TooManyItems) } else { Ok(()) }
    }
}

fn text(modified_utf8: &[u8]) -> Arc<str> {
    simd_cesu8::mutf8::decode_lossy(modified_utf8).into()
}
