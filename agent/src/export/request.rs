//! An encoded OTLP request, which is the same message over HTTP and over gRPC.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::{
    Compression,
    bufread::{GzDecoder, GzEncoder},
};

use crate::series::Scope;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Signal {
    Metrics,
    Events,
}

impl Signal {
    pub(super) const ALL: [Self; 2] = [Self::Metrics, Self::Events];

    /// As OTLP's paths and variables spell it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Metrics => "metrics",
            Self::Events => "logs",
        }
    }
}

/// What a request holds. A full queue sheds the greatest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cargo {
    Events,
    Points(Scope),
}

impl Cargo {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        Scope::ALL.map(Self::Points).into_iter().chain([Self::Events])
    }

    pub(super) fn signal(self) -> Signal {
        match self {
            Self::Events => Signal::Events,
            Self::Points(_) => Signal::Metrics,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub cargo: Cargo,
    /// Points or events.
    pub items: usize,
    pub body: Body,
}

/// Its bytes have no spare capacity, so their length is the memory that they hold.
#[derive(Clone, Debug)]
pub(super) enum Body {
    Plain(Bytes),
    Gzip(Bytes),
}

impl Body {
    pub(super) fn len(&self) -> usize {
        let (Self::Plain(bytes) | Self::Gzip(bytes)) = self;
        bytes.len()
    }

    pub(super) fn plain(&self) -> io::Result<Bytes> {
        match self {
            Self::Plain(bytes) => Ok(bytes.clone()),
            Self::Gzip(bytes) => read_all(GzDecoder::new(&bytes[..])),
        }
    }

    pub(super) fn gzip(&self) -> io::Result<Bytes> {
        match self {
            Self::Plain(bytes) => read_all(GzEncoder::new(&bytes[..], Compression::fast())),
            Self::Gzip(bytes) => Ok(bytes.clone()),
        }
    }
}

fn read_all(mut reader: impl Read) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    // Shrinking in place would leave the heap full of gaps behind long-lived requests.
    Ok(Bytes::copy_from_slice(&bytes))
}
