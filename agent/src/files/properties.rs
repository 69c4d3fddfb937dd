//! Java properties files.

use std::{collections::HashMap, io, path::Path};

use java_properties::{LineContent, PropertiesIter};

use super::{ContentError, SMALL, read};

/// Returns the values that Kafka would find. Kafka reads each byte as Latin-1, and a password must
/// come out the same here. The parser's own default, Windows-1252, differs in 27 bytes.
pub fn read_properties(path: &Path) -> io::Result<HashMap<String, String>> {
    let saved = read(path, SMALL)?;
    // The round trip drops a byte order mark, turns UTF-16 into UTF-8, and changes nothing else.
    let (text, encoding, _) = encoding_rs::WINDOWS_1252.decode(&saved);
    parse(&encoding_rs::mem::decode_latin1(&encoding.encode(&text).0))
}

/// Java trims only ASCII. Rust would also take the last byte off "à" read as Latin-1.
pub fn trim_like_java(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

pub(super) fn parse(text: &str) -> io::Result<HashMap<String, String>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // The mark makes the parser read UTF-8, and the line end completes a last line that ends in `\`.
    let marked = format!("\u{feff}{}\n", join_surrogates(&text));
    let lines = Vec::from_iter(text.lines());
    let mut values = HashMap::new();
    for line in PropertiesIter::new(marked.as_bytes()) {
        match line {
            Ok(line) => {
                if let LineContent::KVPair(key, value) = line.consume_content() {
                    values.insert(key, value);
                }
            }
            Err(error) => {
                let number = error.line_number().unwrap_or(1);
                let line = lines.get(number.saturating_sub(1)).unwrap_or(&"");
                // The parser looks for escapes in comments too, which Java does not.
                if !line.trim_start().starts_with(['#', '!']) {
                    return Err(io::Error::other(ContentError::BrokenEscape { line: number }));
                }
            }
        }
    }
    Ok(values)
}

/// Java escapes a character beyond 16 bits as two halves, and the parser refuses each half.
fn join_surrogates(text: &str) -> String {
    let mut joined = String::new();
    let mut rest = text;
    while let Some(at) = rest.find('\\') {
        joined += &rest[..at];
        rest = &rest[at..];
        if let Some(character) = surrogate_pair(rest) {
            joined.push(character);
            rest = &rest[r"\ud83d\ude00".len()..];
        } else {
            let length = if rest.starts_with(r"\\") { 2 } else { 1 };
            joined += &rest[..length];
            rest = &rest[length..];
        }
    }
    joined + rest
}

fn surrogate_pair(text: &str) -> Option<char> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix(r"\u")?, 16).ok();
    let character = char::decode_utf16([unit(0)?, unit(6)?]).next()?.ok()?;
    (character.len_utf16() == 2).then_some(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> String {
        parse(text).unwrap().remove("key").unwrap()
    }

    #[test]
    fn a_comment_may_hold_anything() {
        for end in ["\n", "\r\n", "\r"] {
            let text = ["a=b", r"# D:\users\ops\", r"  ! \u12", "key=value"].join(end);
            assert_eq!(value(&text), "value");
        }
    }

    #[test]
    fn a_broken_escape_in_a_value_names_its_line() {
        let parsed = parse("# a\r\nkey=D:\\users");
        assert_eq!(crate::files::tests::reason(parsed), ContentError::BrokenEscape { line: 2 });
    }

    fn saved_value(bytes: &[u8]) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_properties(file.path()).unwrap().remove("key").unwrap()
    }

    #[test]
    fn every_byte_past_ascii_is_read_as_latin1() {
        let bytes = Vec::from_iter(0x80..=0xff);
        let expected = String::from_iter('\u{80}'..='\u{ff}');
        assert_eq!(saved_value(&[b"key=", &bytes[..]].concat()), expected);
    }

    #[test]
    fn a_byte_order_mark_does_not_change_a_value() {
        let marked = "\u{feff}key=ß\r\n";
        let little = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
        let big = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_be_bytes));
        for saved in ["key=ß".as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(saved_value(saved), "\u{c3}\u{9f}");
        }
    }

    #[test]
    fn the_last_line_may_end_in_a_continuation_mark() {
        assert_eq!(value("key=value\\"), "value");
    }

    #[test]
    fn escapes_mean_what_they_mean_to_java() {
        assert_eq!(value(r"key=\uD83D\uDE00\u0041\u0042"), "😀AB");
        assert_eq!(value(r"key=\\ud83d\\ude00"), r"\ud83d\ude00");
        assert_eq!(value(r"key=\é"), "é");
    }
}
