//! The value of `sasl.jaas.config`: `some.LoginModule required name="value" ... ;`
//! A JAAS file has such modules in sections: `KafkaClient { ... };`
//!
//! Comments and escapes are those of Java's `StreamTokenizer`, with which Kafka reads it.

use std::{collections::HashMap, str::Chars};

pub(super) const FILE_SECTION: &str = "KafkaClient";
const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];
/// The quotes of a word processor: as they are, and the start of their UTF-8 read as Latin-1.
const CURLY_QUOTES: [&str; 3] = ["“", "‘", "\u{e2}\u{80}"];

#[derive(Default)]
pub(super) struct Jaas {
    pub(super) module: String,
    pub(super) options: HashMap<String, String>,
}

/// No message quotes the value, which holds a password.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(in crate::kafka) enum JaasError {
    #[error(
        r#"its form is wrong; write it as: LoginModule required username="..." password="...";"#
    )]
    Form,
    #[error(
        r"it must end with a semicolon; if it continues on the next line, put nothing after the \"
    )]
    NoSemicolon,
    #[error(r"a // comment hides the rest of it, even past a \ at the line's end; use /* */")]
    CommentHidesEnd,
    #[error(
        "there is text after its semicolon; give one login module, and start a comment with //"
    )]
    TextAfterEnd,
    #[error("it has the braces of a JAAS file; give only what is between them")]
    Section,
    #[error(r#"a value is in curly quotes; use straight ones (")"#)]
    CurlyQuotes,
    #[error("the file has no such section with a login module; add KafkaClient {{ ... }};")]
    NoSection,
}

pub(super) fn parse(text: &str) -> Result<Jaas, JaasError> {
    let mut tokens = Tokenizer { rest: text, ended_in_comment: false };
    let jaas = module(&mut tokens)?;
    tokens.skip("/");
    if !tokens.rest.is_empty() {
        return Err(JaasError::TextAfterEnd);
    }
    Ok(jaas)
}

/// Returns the first module of the section that Kafka's clients use.
pub(super) fn parse_file(text: &str) -> Result<Jaas, JaasError> {
    let mut tokens = Tokenizer { rest: text, ended_in_comment: false };
    loop {
        tokens.skip("//");
        let (name, rest) = tokens.rest.split_once('{').ok_or(JaasError::NoSection)?;
        let name = Tokenizer { rest: name, ended_in_comment: false }.word()?;
        tokens.rest = rest;
        while !tokens.take('}') {
            let jaas = module(&mut tokens)?;
            if name == FILE_SECTION {
                return Ok(jaas);
            }
        }
        tokens.take(';');
    }
}

fn module(tokens: &mut Tokenizer) -> Result<Jaas, JaasError> {
    let module = tokens.word()?;
    if module.contains('{') || tokens.take('{') {
        return Err(JaasError::Section);
    }
    if !FLAGS.contains(&&*tokens.word()?.to_lowercase()) {
        return Err(JaasError::Form);
    }
    let mut options = HashMap::new();
    while !tokens.take(';') {
        if tokens.ended_in_comment {
            return Err(JaasError::CommentHidesEnd);
        }
        if tokens.rest.is_empty() {
            return Err(JaasError::NoSemicolon);
        }
        let name = tokens.word()?;
        if !tokens.take('=') {
            return Err(JaasError::Form);
        }
        options.insert(name, tokens.word()?);
    }
    Ok(Jaas { module, options })
}

struct Tokenizer<'a> {
    rest: &'a str,
    ended_in_comment: bool,
}

impl Tokenizer<'_> {
    /// Skips blanks and comments. `line_comment` starts one that lasts until the line ends.
    fn skip(&mut self, line_comment: &str) {
        loop {
            self.rest = self.rest.trim_start_matches(|c| c <= ' ');
            if let Some(inside) = self.rest.strip_prefix("/*") {
                self.rest = inside.split_once("*/").map_or("", |(_, after)| after);
            } else if self.rest.starts_with(line_comment) {
                self.rest = self.rest.split_once(['\n', '\r']).map_or("", |(_, after)| after);
                self.ended_in_comment = self.rest.is_empty();
            } else {
                return;
            }
        }
    }

    fn take(&mut self, mark: char) -> bool {
        self.skip("/");
        let Some(after) = self.rest.strip_prefix(mark) else { return false };
        self.rest = after;
        true
    }

    /// A quoted string or a bare word. Unlike in Java, a bare word may be a path or a number.
    fn word(&mut self) -> Result<String, JaasError> {
        self.skip("//");
        if CURLY_QUOTES.iter().any(|quote| self.rest.starts_with(quote)) {
            return Err(JaasError::CurlyQuotes);
        }
        let mut chars = self.rest.chars();
        if let Some(quote @ ('"' | '\'')) = chars.next() {
            let word = until_quote(&mut chars, quote).ok_or(JaasError::Form)?;
            self.rest = chars.as_str();
            return Ok(word);
        }
        let end = self.rest.find(|c| c <= ' ' || c == '=' || c == ';').unwrap_or(self.rest.len());
        let (word, after) = self.rest.split_at(self.rest[..end].find("/*").unwrap_or(end));
        self.rest = after;
        if word.is_empty() { Err(JaasError::Form) } else { Ok(word.to_owned()) }
    }
}

fn until_quote(chars: &mut Chars, quote: char) -> Option<String> {
    let mut word = String::new();
    loop {
        match chars.next()? {
            '\\' => word.push(escaped(chars)?),
            c if c == quote => return Some(word),
            c => word.push(c),
        }
    }
}

fn escaped(chars: &mut Chars) -> Option<char> {
    Some(match chars.next()? {
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        first @ '0'..='7' => {
            let mut code = first.to_digit(8)?;
            let more_digits = if first <= '3' { 2 } else { 1 };
            for _ in 0..more_digits {
                let Some(digit) = chars.clone().next().and_then(|c| c.to_digit(8)) else { break };
                code = code * 8 + digit;
                chars.next();
            }
            char::from_u32(code)?
        }
        other => other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn password(text: &str) -> String {
        parse(text).unwrap().options.remove("password").unwrap()
    }

    #[test]
    fn comments_are_skipped_wherever_java_skips_them() {
        for text in [
            r#"M required password="a//b/*c*/"; // ours"#,
            r#"/* old; */ M/**/REQUIRED /* password="x" */ password /**/ = /**/ "a//b/*c*/" ;/**/"#,
            "M required // first\n password='a//b/*c*/'; / one slash will do",
        ] {
            assert_eq!(password(text), "a//b/*c*/", "{text}");
        }
    }

    #[test]
    fn a_file_gives_the_module_of_the_clients_section() {
        let server =
            "// KafkaClient {\nKafkaServer {\n  A required password=\"}\";\n  B optional;\n};\n";
        let text =
            format!("{server}/* ours */ KafkaClient{{ M required\n password=b; N optional;}};");
        assert_eq!(parse_file(&text).unwrap().options["password"], "b");
        assert_eq!(parse_file(server).err(), Some(JaasError::NoSection));
        assert!(parse_file("KafkaServer { A required;").is_err());
    }

    #[test]
    fn escapes_are_those_of_java() {
        assert_eq!(password(r#"M required password="\101\477\b\q\\";"#), "A'7\x08q\\");
    }

    #[test]
    fn each_common_mistake_has_its_own_reason() {
        for (text, reason) in [
            ("M required username=a // ours password=b;", JaasError::CommentHidesEnd),
            ("M required password=b; # ours", JaasError::TextAfterEnd),
            ("M required password=b; N optional;", JaasError::TextAfterEnd),
            ("KafkaClient { M required password=b; };", JaasError::Section),
            ("M required password=“b”;", JaasError::CurlyQuotes),
        ] {
            assert_eq!(parse(text).err(), Some(reason), "{text}");
        }
    }
}
