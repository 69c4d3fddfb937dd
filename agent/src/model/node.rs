use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// What is known of the Kafka node. It keeps its last known state while the node is away.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub node_id: Option<i32>,
    pub cluster_id: Option<String>,
    /// As the node spells it.
    pub version: Option<String>,
    pub broker: bool,
    /// A KRaft controller, or any broker under ZooKeeper.
    pub controller: bool,
    /// False under ZooKeeper. `None` if no bean shows which it is.
    pub kraft: Option<bool>,
    /// Tiered storage is switched on.
    pub tiered: bool,
}

impl Node {
    pub fn is_kraft(&self) -> bool {
        self.kraft == Some(true)
    }

    pub fn is_zookeeper(&self) -> bool {
        self.kraft == Some(false)
    }

    /// A version that cannot be parsed is taken to be the newest.
    pub fn release(&self) -> Option<Version> {
        self.version.as_ref().map(|text| text.parse().unwrap_or(Version::NEWEST))
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.broker, self.controller && self.is_kraft()) {
            (true, true) => "broker and controller",
            (true, false) => "broker",
            (false, true) => "controller",
            (false, false) => "a node not yet identified",
        })?;
        self.node_id.iter().try_for_each(|id| write!(f, " {id}"))?;
        self.version.iter().try_for_each(|version| write!(f, ", Kafka {version}"))?;
        self.cluster_id.iter().try_for_each(|id| write!(f, ", cluster {id}"))
    }
}

/// An Apache Kafka release, as major and minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, derive_more::Display)]
#[serde(try_from = "String")]
#[display("{_0}.{_1}")]
pub struct Version(pub u16, pub u16);

impl Version {
    const NEWEST: Self = Self(u16::MAX, 0);
}

#[derive(Debug, thiserror::Error)]
#[error("not a version such as 4.1")]
pub struct NotAVersion;

impl FromStr for Version {
    type Err = NotAVersion;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text.split(['.', '-']).map(str::parse::<u16>);
        let (Some(Ok(major)), Some(Ok(minor))) = (numbers.next(), numbers.next()) else {
            return Err(NotAVersion);
        };
        // Confluent numbers its builds of Kafka 3 and 4 as 7 and 8.
        let confluent = text.ends_with("-ccs") || text.ends_with("-ce");
        Ok(Self(if confluent { major.saturating_sub(4) } else { major }, minor))
    }
}

impl TryFrom<String> for Version {
    type Error = NotAVersion;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number_whatever_the_vendor() {
        let release =
            |text: &str| Node { version: Some(text.into()), ..Node::default() }.release().unwrap();
        assert!(release("3.9.2") < release("3.10.0-SNAPSHOT"));
        assert_eq!(release("7.6.1-ccs"), Version(3, 6));
        assert!(release("unknown") > release("4.4.0"));
    }
}
