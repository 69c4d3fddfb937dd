//! Encodes requests and decodes replies, with no I/O.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, BytesMut, TryGetError};
use kafka_protocol::{
    messages::{ApiKey, RequestHeader, ResponseHeader},
    protocol::{Decodable, Encodable, HeaderVersion, StrBytes, buf::ByteBuf},
};

use super::{Error, ReplyError, Result, requests::Request};

pub(super) const CLIENT_ID: StrBytes = StrBytes::from_static_str("brokerguard");

/// Room for the metadata of about half a million partitions.
pub(super) const MAX_REPLY: usize = 32 << 20;

/// Room for about 110,000 producer ids. A longer list is counted by its length, and is not read.
const MAX_PRODUCERS_REPLY: usize = 4 << 20;

/// The most items of one list, or bytes of one field.
const MAX_LENGTH: usize = 1 << 20;

/// A fetch has a higher limit, since it returns a whole batch however little it asks for.
const MAX_FETCHED: usize = 4 << 20;

/// The most lengths, tags and flags in one reply. Four bytes can decode to an item of 150 bytes, so
/// size alone is no limit. A partition's metadata has four such fields.
const MAX_FIELDS: usize = 2 << 20;

pub(super) fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// The request with its length and header.
pub(super) fn encode<R: Request>(request: &R, version: i16, id: i32) -> Option<BytesMut> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY as i16)
        .with_request_api_version(version)
        .with_correlation_id(id)
        .with_client_id(Some(CLIENT_ID));
    let mut frame = BytesMut::new();
    frame.put_i32(0);
    header.encode(&mut frame, R::header_version(version)).ok()?;
    request.encode(&mut frame, version).ok()?;
    let length = i32::try_from(frame.len() - 4).ok()?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Some(frame)
}

/// Refuses a reply by the length that it announces.
pub(super) fn check_length<R: Request>(length: usize) -> Result<()> {
    if R::KEY == ApiKey::DescribeProducers && length > MAX_PRODUCERS_REPLY {
        return Err(Error::BadReply(ReplyError::TooManyProducers(length)));
    }
    if length > MAX_REPLY {
        return Err(Error::BadReply(ReplyError::TooLarge));
    }
    Ok(())
}

/// `frame` is what follows the length.
pub(super) fn decode<R: Request>(mut frame: Bytes, version: i16, id: i32) -> Result<R::Response> {
    let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
    if header.map_err(|_| Error::BadReply(ReplyError::Undecodable))?.correlation_id != id {
        return Err(Error::BadReply(ReplyError::WrongRequest));
    }
    let compact = R::header_version(version) >= 2;
    let longest = if R::KEY == ApiKey::Fetch { MAX_FETCHED } else { MAX_LENGTH };
    let mut body = CheckedReader { bytes: frame, compact, longest, ..CheckedReader::default() };
    R::Response::decode(&mut body, version)
        .map_err(|_| Error::BadReply(body.exceeded.unwrap_or(ReplyError::Undecodable)))
}

/// Refuses a length that the rest of the reply could not fill. The decoder reserves room for a
/// list before reading it, so a made-up length would abort the process.
///
/// In a compact reply, whatever is read byte by byte is a length, a tag or a boolean. The one other
/// reply that we read is SaslHandshake's, whose only 32-bit number is a length.
#[derive(Default)]
struct CheckedReader {
    bytes: Bytes,
    compact: bool,
    longest: usize,
    varint: u64,
    shift: u32,
    fields: usize,
    /// The limit that the reply exceeded.
    exceeded: Option<ReplyError>,
}

impl CheckedReader {
    fn check_length(&mut self, length: u64) -> Result<(), TryGetError> {
        // The slack is for a tag near the end, which is no length.
        let available = self.remaining() + 127;
        let requested = usize::try_from(length).unwrap_or(usize::MAX);
        self.fields += 1;
        if requested > available {
            self.exceeded = None;
        } else if requested > self.longest {
            self.exceeded = Some(ReplyError::FieldTooLong);
        } else if self.fields > MAX_FIELDS {
            self.exceeded = Some(ReplyError::TooManyFields);
        } else {
            return Ok(());
        }
        Err(TryGetError { requested, available })
    }
}

impl Buf for CheckedReader {
    fn remaining(&self) -> usize {
        self.bytes.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let byte = self.bytes.try_get_u8()?;
        self.varint |= u64::from(byte & 0x7f) << self.shift;
        self.check_length(if self.shift > 21 { u64::MAX } else { self.varint })?;
        self.shift += 7;
        if byte < 0x80 {
            self.varint = 0;
            self.shift = 0;
        }
        Ok(byte)
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let number = self.bytes.try_get_i32()?;
        if !self.compact {
            self.check_length(number.try_into().unwrap_or(0))?;
        }
        Ok(number)
    }
}

impl ByteBuf for CheckedReader {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.peek_bytes(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.get_bytes(size)
    }
}
