use serde::Deserialize;
use wildmatch::WildMatch;

/// A name in which `*` stands for any text and `?` for any one character.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "String")]
pub struct Glob(WildMatch);

impl Glob {
    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(name)
    }
}

impl From<String> for Glob {
    fn from(text: String) -> Self {
        Self(WildMatch::new(&text))
    }
}
