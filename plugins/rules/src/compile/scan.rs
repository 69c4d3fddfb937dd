//! Checks the text of an expression before the parser sees it.
//!
//! The parser has no limits. Deep nesting would overflow its stack, a huge time would make it panic,
//! and it compiles each pattern at a cost without bound. Any of those would fail all rules at once.

use std::time::Duration;

use promql_parser::util::unquote_string;

use super::refusal::{MAX_EXPRESSION_BYTES, MAX_TOKENS, Refusal};
use crate::expression::whole_match;

const LONGEST_TIME: Duration = Duration::from_secs(7 * 86_400);

pub(super) struct Scanned {
    /// Each pattern in it is replaced by its index.
    pub text: String,
    pub patterns: Vec<String>,
}

pub(super) fn scan(expression: &str) -> Result<Scanned, Refusal> {
    if expression.len() > MAX_EXPRESSION_BYTES {
        return Err(Refusal::TooLarge);
    }
    let (mut text, mut patterns) = (String::new(), Vec::new());
    let (mut rest, mut previous, mut tokens, mut in_selector) = (expression, "", 0, false);
    while !rest.is_empty() {
        let (token, after) = rest.split_at(token_length(rest));
        rest = after;
        if token.starts_with(|c: char| c == '#' || c.is_whitespace()) {
            text.push(' ');
            continue;
        }
        if previous == "~" && token.starts_with(['"', '\'', '`']) {
            text.push_str(&format!("\"{}\"", patterns.len()));
            patterns.push(check_pattern(unquote_string(token).map_err(Refusal::Syntax)?)?);
        } else {
            text.push_str(token);
        }
        match token {
            "{" | "}" => in_selector = token == "{",
            _ if in_selector => {}
            "@" => return Err(Refusal::Unsupported("`@`".into())),
            _ if token.starts_with('[') => check_range(token)?,
            _ if previous.eq_ignore_ascii_case("offset") => drop(time(token)?),
            _ if token.starts_with(|c: char| c.is_ascii_digit()) && token.len() > 30 => {
                return Err(Refusal::TooLarge);
            }
            _ => tokens += 1,
        }
        if tokens > MAX_TOKENS {
            return Err(Refusal::TooLarge);
        }
        previous = token;
    }
    Ok(Scanned { text, patterns })
}

/// A token that is never closed takes the rest of the text, and the parser refuses it.
fn token_length(text: &str) -> usize {
    let is_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | ':' | '.');
    let mut characters = text.char_indices();
    let Some((_, first)) = characters.next() else { return 0 };
    let mut is_escaped = false;
    let end = match first {
        '#' => text.find(['\n', '\r']),
        '[' => text.find(']').map(|place| place + 1),
        '"' | '\'' | '`' => characters.find_map(|(place, c)| {
            let closes = c == first && !is_escaped;
            is_escaped = c == '\\' && first != '`' && !is_escaped;
            closes.then_some(place + 1)
        }),
        _ if is_word(first) => text.find(|c| !is_word(c)),
        _ => Some(first.len_utf8()),
    };
    end.unwrap_or(text.len())
}

fn check_range(brackets: &str) -> Result<(), Refusal> {
    if brackets.contains(':') {
        return Err(Refusal::Unsupported("a subquery".into()));
    }
    time(brackets.trim_matches(['[', ']'])).map(drop)
}

pub(super) fn check_pattern(pattern: String) -> Result<String, Refusal> {
    match whole_match(&pattern) {
        Ok(_) => Ok(pattern),
        Err(error) => Err(Refusal::Pattern(pattern, error.to_string())),
    }
}

/// A plain number is seconds.
pub(super) fn time(text: &str) -> Result<Duration, Refusal> {
    let text = text.trim();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(text).ok());
    time.filter(|time| *time <= LONGEST_TIME).ok_or_else(|| Refusal::Time(text.into()))
}
