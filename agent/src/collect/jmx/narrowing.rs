//! Narrows the patterns of an on-request series, so that other topics' beans are not even listed.

use std::collections::BTreeSet;

use brokerguard_jmx::ObjectName;
use itertools::Itertools;

use crate::{
    collect::catalog::{BeanSource, CatalogEntry, Label},
    series::Labels,
};

/// Returns the patterns that select at least the beans which this round reads.
pub(super) fn patterns(entry: &CatalogEntry, requests: &[Labels]) -> BTreeSet<ObjectName> {
    if !entry.on_request || requests.iter().any(Labels::is_empty) {
        return entry.beans.iter().map(|source| source.pattern.clone()).collect();
    }
    let pairs = entry.beans.iter().cartesian_product(requests);
    pairs.map(|(source, request)| narrow(source, request)).collect()
}

fn narrow(source: &BeanSource, request: &Labels) -> ObjectName {
    let requested_value = |key: &str| {
        let is_from_key = |label: &Label| matches!(label, Label::Key(own) if own == key);
        let (name, _) = source.labels.iter().find(|(_, label)| is_from_key(label))?;
        request.get(name).filter(|value| is_plain(value))
    };
    let (domain, list) = source.pattern.as_str().split_once(':').unwrap_or_default();
    let mut parts = list.split(',').map(|part| {
        let filled = part.strip_suffix("=*").and_then(|key| Some((key, requested_value(key)?)));
        filled.map_or(part.to_owned(), |(key, value)| format!("{key}={value}"))
    });
    format!("{domain}:{}", parts.join(",")).parse().unwrap_or_else(|_| source.pattern.clone())
}

/// Kafka puts such a value into a bean's name as it is. Every valid name of a topic is one.
fn is_plain(value: &str) -> bool {
    !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::catalog::Catalog;

    fn narrowed(on_request: bool, requests: &[Labels]) -> Vec<String> {
        let bean =
            "name = 'errors'\npattern = 'a:type=B,t=*'\nattribute = 'C'\nlabels.topic = '{t}'";
        let catalog = Catalog::with_beans(&[toml::from_str(bean).unwrap()]).unwrap();
        let entry = CatalogEntry { on_request, ..(**catalog.get("errors").unwrap()).clone() };
        patterns(&entry, requests).iter().map(ToString::to_string).collect()
    }

    fn topic(name: &str) -> Labels {
        Labels::new([("topic", name)])
    }

    #[test]
    fn only_the_beans_of_the_requested_topics_are_listed() {
        let requests = [topic("orders.eu"), topic("audit")];
        assert_eq!(narrowed(true, &requests), ["a:t=audit,type=B", "a:t=orders.eu,type=B"]);
        assert_eq!(narrowed(true, &[topic("audit"), Labels::default()]), ["a:t=*,type=B"]);
        assert_eq!(narrowed(false, &[]), ["a:t=*,type=B"]);
    }

    #[test]
    fn a_request_cannot_write_a_pattern_of_its_own() {
        for name in ["x,*", "x,name=Other", "\"", "a?", ""] {
            assert_eq!(narrowed(true, &[topic(name)]), ["a:t=*,type=B"], "{name}");
        }
    }
}
