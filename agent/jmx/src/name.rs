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
#[error("not an MBean name: {0}; write it as domain:key=value,key=value")]
pub struct InvalidName(&'static str);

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

    fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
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
            return Err(InvalidName("it is longer than 32,000 bytes"));
        }
        if text.contains('\n') {
            return Err(InvalidName("it holds a line break"));
        }
        let (domain, list) = text.split_once(':').ok_or(InvalidName("it has no colon"))?;
        let mut parts: Vec<&str> = split_outside_quotes(list).collect();
        parts.iter().try_for_each(|part| check_part(part))?;
        parts.sort_by_key(|part| (*part == "*", key_of(part)));
        if parts.windows(2).any(|pair| key_of(pair[0]) == key_of(pair[1])) {
            return Err(InvalidName("a key appears twice"));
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
    let (key, value) = part.split_once('=').ok_or(InvalidName("a key has no value"))?;
    if key.is_empty() || key.contains([':', '*', '?', '"']) {
        return Err(InvalidName("a key is empty or holds one of : * ? \""));
    }
    let Some(quoted) = value.strip_prefix('"') else {
        return match value.contains([':', '=', '"']) {
            true => Err(InvalidName("a value that holds one of : = \" must be quoted")),
            false => Ok(()),
        };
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
    Err(InvalidName("a quoted value is malformed"))
}

fn split_outside_quotes(list: &str) -> impl Iterator<Item = &str> {
    let (mut quoted, mut escaped) = (false, false);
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
            '\\' => {
                text.extend(characters.next().map(|next| if next == 'n' { '\n' } else { next }))
            }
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
        let quoted = [r#"d:k="open"#, r#"d:k="a"b"#, r#"d:k="\x""#];
        for text in
            ["", "d", "d:", "d:k", "d:k=1,k=2", "d:k=a:b", "d:*,*", &long].iter().chain(&quoted)
        {
            assert!(text.parse::<ObjectName>().is_err(), "{text:.40}");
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
