//! MBean names and name patterns.

use std::{borrow::Cow, collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use wildmatch::WildMatch;

/// A name travels as a Java short string, in which a character may take twice its UTF-8 length.
const MAX_LENGTH: usize = 32_000;

/// `domain:key=value,...`, kept with its keys sorted so that equal names compare equal.
///
/// As a pattern, the domain and the values may hold `*` and `?`, and a final `,*` admits
/// further keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectName(Arc<str>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidName {
    #[error("the MBean name is longer than 32,000 bytes")]
    TooLong,
    #[error("this is not an MBean name; write it on one line, as domain:key=value,key=value")]
    Syntax,
    #[error("the MBean name has the same key twice; remove one")]
    DuplicateKey,
    #[error("a key in the MBean name is empty or has one of : * ? \"; correct the key")]
    InvalidKey,
    #[error("a value in the MBean name has one of : = \", so it must be quoted")]
    UnquotedValue,
    #[error("a quoted value in the MBean name is malformed; check its quotes and backslashes")]
    InvalidQuoting,
}

impl ObjectName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn domain(&self) -> &str {
        self.0.split_once(':').map_or("", |(domain, _)| domain)
    }

    /// The value of `key`, without JMX quoting.
    pub fn property(&self, key: &str) -> Option<Cow<'_, str>> {
        self.raw_property(key).map(unquote)
    }

    /// Whether `name` is among the names that this pattern selects.
    pub fn matches(&self, name: &ObjectName) -> bool {
        glob(self.domain(), name.domain())
            && self.properties().all(|(key, wanted)| {
                name.raw_property(key).is_some_and(|value| glob(wanted, value))
            })
            && (self.parts().any(|part| part == "*")
                || self.properties().count() == name.properties().count())
    }

    /// The names that this pattern selects. It looks only at those that begin as it does.
    pub fn select<'a>(&self, names: &'a BTreeSet<Self>) -> impl Iterator<Item = &'a Self> {
        // A further key may sort anywhere, so then only the domain is certain.
        let certain = if self.parts().any(|part| part == "*") { self.domain() } else { &self.0 };
        let start = certain.split(['*', '?']).next().unwrap_or_default();
        let alike =
            names.range(Self(start.into())..).take_while(move |name| name.0.starts_with(start));
        alike.filter(|name| self.matches(name))
    }

    fn raw_property(&self, key: &str) -> Option<&str> {
        self.properties().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// Each key with its value, which keeps any JMX quoting.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.parts().filter_map(|part| part.split_once('='))
    }

    fn parts(&self) -> impl Iterator<Item = &str> {
        split_outside_quotes(self.0.split_once(':').map_or("", |(_, list)| list))
    }
}

impl FromStr for ObjectName {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        if text.len() > MAX_LENGTH {
            return Err(InvalidName::TooLong);
        }
        if text.contains('\n') {
            return Err(InvalidName::Syntax);
        }
        let (domain, list) = text.split_once(':').ok_or(InvalidName::Syntax)?;
        let mut parts: Vec<&str> = split_outside_quotes(list).collect();
        parts.iter().try_for_each(|part| check_part(part))?;
        parts.sort_by_key(|part| (*part == "*", key_of(part)));
        if parts.windows(2).any(|pair| key_of(pair[0]) == key_of(pair[1])) {
            return Err(InvalidName::DuplicateKey);
        }
        Ok(Self(format!("{domain}:{}", parts.join(",")).into()))
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn key_of(part: &str) -> &str {
    part.split_once('=').map_or(part, |(key, _)| key)
}

fn check_part(part: &str) -> Result<(), InvalidName> {
    if part == "*" {
        return Ok(());
    }
    let (key, value) = part.split_once('=').ok_or(InvalidName::Syntax)?;
    if key.is_empty() || key.contains([':', '*', '?', '"']) {
        return Err(InvalidName::InvalidKey);
    }
    let Some(quoted) = value.strip_prefix('"') else {
        let needs_quotes = value.contains([':', '=', '"']);
        return if needs_quotes { Err(InvalidName::UnquotedValue) } else { Ok(()) };
    };
    let mut characters = quoted.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' if characters.as_str().is_empty() => return Ok(()),
            '"' => break,
            '\\' if !matches!(characters.next(), Some('"' | '\\' | '*' | '?' | 'n')) => break,
            _ => {}
        }
    }
    Err(InvalidName::InvalidQuoting)
}

fn split_outside_quotes(list: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let mut escaped = false;
    list.split(move |character| {
        let was_escaped = std::mem::take(&mut escaped);
        match character {
            '\\' if quoted && !was_escaped => escaped = true,
            '"' if !was_escaped => quoted = !quoted,
            _ => {}
        }
        character == ',' && !quoted
    })
}

fn unquote(value: &str) -> Cow<'_, str> {
    let Some(inner) = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return Cow::Borrowed(value);
    };
    let mut characters = inner.chars();
    let mut text = String::with_capacity(inner.len());
    while let Some(character) = characters.next() {
        match character {
            '\\' => match characters.next() {
                Some('n') => text.push('\n'),
                escaped => text.push(escaped.unwrap_or('\\')),
            },
            plain => text.push(plain),
        }
    }
    Cow::Owned(text)
}

fn glob(pattern: &str, text: &str) -> bool {
    pattern == "*"
        || pattern == text
        || (pattern.contains(['*', '?']) && WildMatch::new(pattern).matches(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selecting_finds_all_that_matches() {
        let names =
            ["a:n=x,t=1", "a:c=0,n=x,t=1", "a:n=xy,t=2", "a:t=1", "ab:n=x,t=1", "b:n=x,t=1"];
        let names: BTreeSet<ObjectName> = names.iter().map(|name| name.parse().unwrap()).collect();
        for pattern in ["a:n=x,t=1", "a:n=x*,t=*", "a:t=1,*", "a*:n=x,t=1", "*:*", "?:n=x,t=?"] {
            let pattern: ObjectName = pattern.parse().unwrap();
            let matching: Vec<_> = names.iter().filter(|name| pattern.matches(name)).collect();
            assert!(!matching.is_empty() && pattern.select(&names).eq(matching), "{pattern}");
        }
    }

    fn name(text: &str) -> ObjectName {
        text.parse().unwrap()
    }

    #[test]
    fn key_order_does_not_matter() {
        assert_eq!(name("d:type=T,name=N"), name("d:name=N,type=T"));
    }

    #[test]
    fn quoted_values_keep_their_commas_and_escapes() {
        let bean = name(r#"d:id="a,b=\"c\"\\\n\*",type=T"#);
        assert_eq!(bean.property("id").unwrap(), "a,b=\"c\"\\\n*");
        assert_eq!(bean.property("type").unwrap(), "T");
        assert_eq!(bean.property("b"), None);
    }

    #[test]
    fn a_pattern_without_a_final_star_admits_no_further_key() {
        let per_topic = name("d:type=T,topic=orders.eu");
        assert!(!name("d:type=T").matches(&per_topic));
        assert!(name("d:type=T,*").matches(&per_topic));
        assert!(name("?:type=T,topic=orders*").matches(&per_topic));
        assert!(!name("d:type=T,topic=*").matches(&name("d:type=T")));
        assert!(!name("e:*").matches(&per_topic));
    }

    #[test]
    fn malformed_names_are_refused() {
        let long = format!("d:k={}", "v".repeat(MAX_LENGTH));
        for (reason, texts) in [
            (InvalidName::TooLong, &[&*long][..]),
            (InvalidName::Syntax, &["", "d", "d:", "d:k", "d:k=a\nb"]),
            (InvalidName::DuplicateKey, &["d:k=1,k=2", "d:*,*"]),
            (InvalidName::InvalidKey, &["d:=1", "d:k*=1"]),
            (InvalidName::UnquotedValue, &["d:k=a:b"]),
            (InvalidName::InvalidQuoting, &[r#"d:k="open"#, r#"d:k="a"b"#, r#"d:k="\x""#]),
        ] {
            for text in texts {
                assert_eq!(text.parse::<ObjectName>().as_ref(), Err(&reason), "{text:.40}");
            }
        }
    }

    #[test]
    fn any_accepted_name_parses_back_to_itself() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["a", "b", "é", "=", "a=", ",", ",b=", "\"", "\\", "*", "?", ":"];
        let mut accepted = 0;
        for _ in 0..20_000 {
            let tail: String =
                (0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()).collect();
            if let Ok(parsed) = format!("d:k={tail}").parse::<ObjectName>() {
                assert_eq!(name(parsed.as_str()), parsed);
                assert!(parsed.matches(&parsed), "{parsed}");
                accepted += 1;
            }
        }
        assert!(accepted > 1_000);
    }
}
