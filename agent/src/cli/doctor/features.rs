//! The features that are off in this setup, and why.

use std::collections::BTreeMap;

use brokerguard_sdk::Size;

use super::report::{CheckResult, Component};
use crate::{
    collect,
    config::Config,
    model::{Mode, Node, Version},
    policy::PolicySet,
};

pub(super) fn disabled(config: &Config, node: &Node, policies: &PolicySet) -> Vec<CheckResult> {
    let mut off = Vec::from_iter(off_for_node(node, config.kafka.is_some()).map(String::from));
    let capacity = policies.plugins().find(|plugin| &*plugin.manifest().name == "capacity");
    if capacity.is_some_and(|it| it.rules().iter().any(|rule| &*rule.name == "nic-saturated"))
        && let Some(text) =
            off_for_network_cards(config, &collect::link_speeds().unwrap_or_default())
    {
        off.push(text);
    }
    let routes = config.routes.all();
    if routes.is_empty() {
        off.push("notifications are off, because the config has no [[route]]".into());
    } else if routes.iter().all(|route| route.alertmanager_urls.is_empty()) {
        off.push(
            "maintenance does not mute the other agents, because no route has alertmanager_urls"
                .into(),
        );
    }
    for (name, _) in config.policy.iter().filter(|(_, policy)| policy.mode == Some(Mode::Off)) {
        off.push(format!("the policy {name} does not run, because its mode is \"off\""));
    }
    for plugin in policies.plugins().filter(|plugin| plugin.mode() == Mode::Shadow) {
        let name = &plugin.manifest().name;
        off.push(format!("the policy {name} sends no alerts, because its mode is \"shadow\""));
    }
    if config.policy.values().all(|policy| policy.allow.is_empty()) {
        off.push("actions are off, because no policy has an allow list".into());
    }
    off.into_iter().map(|text| Component::Features.off(text)).collect()
}

fn off_for_node(node: &Node, has_listener: bool) -> impl Iterator<Item = &'static str> {
    let is_old = node.release().is_some_and(|release| release < Version(3, 9));
    let all = [
        (
            node.broker && !has_listener,
            "consumer lag, exact copy lag, the names of missing brokers, quorum-degraded, restart checks and actions on Kafka are off, because the config has no [kafka]",
        ),
        (
            node.broker && !node.controller,
            "offline-partitions and unclean-election are off, because only a controller has the data; run an agent on each controller too",
        ),
        (
            node.controller && !node.broker && !has_listener,
            "restart checks are off, because the config has no [kafka]; add it, with any broker as its bootstrap",
        ),
        (
            node.controller && node.is_kraft() && is_old,
            "unclean-election is off, because KRaft counts these elections only from Kafka 3.9",
        ),
        (
            node.broker && !node.tiered,
            "the tiered-storage rules are off, because the broker has no remote storage",
        ),
        (node.tiered && is_old, "exact copy lag is off, because it needs Kafka 3.9"),
    ];
    all.into_iter().filter_map(|(applies, text)| applies.then_some(text))
}

/// `cards` has each network card, with the speed that its driver reports.
fn off_for_network_cards(config: &Config, cards: &BTreeMap<String, Option<f64>>) -> Option<String> {
    if cards.is_empty() {
        let fix = "run the agent in the host's network";
        return Some(format!("nic-saturated is off, because no network card was found; {fix}"));
    }
    let given = config.policy.get("capacity").and_then(|it| it.settings.get("link_speed"));
    let given = given.and_then(|speed| speed.clone().try_into::<Size>().ok());
    let unknown = cards.iter().filter(|(_, speed)| speed.is_none()).map(|(card, _)| card.as_str());
    let unknown = Vec::from_iter(unknown).join(", ");
    if unknown.is_empty() || given.is_some_and(|speed| speed > Size(0)) {
        return None;
    }
    Some(format!(
        "nic-saturated is off for {unknown}, because the link speed is unknown; set policy.capacity.settings.link_speed to this host's speed in bytes per second, such as \"1250MB\" for 10 Gbit/s"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nic_saturated_is_off_for_each_card_of_unknown_speed() {
        let off = |link_speed: &str, cards: &[(&str, Option<f64>)]| {
            let config = format!("policy.capacity.settings.link_speed = {link_speed}");
            let cards = cards.iter().map(|&(card, speed)| (card.to_owned(), speed)).collect();
            off_for_network_cards(&toml::from_str(&config).unwrap(), &cards)
        };
        let mixed = [("eno1", Some(1e9)), ("eth0", None)];
        assert!(off("0", &mixed).unwrap().starts_with("nic-saturated is off for eth0,"));
        assert_eq!(off("'1250MB'", &mixed), None);
        assert_eq!(off("0", &mixed[..1]), None);
        assert!(off("'1250MB'", &[]).unwrap().contains("no network card"));
    }

    #[test]
    fn what_is_off_depends_on_the_node() {
        let off =
            |node: &Node, has_listener| Vec::from_iter(off_for_node(node, has_listener)).join("\n");
        let full = Node {
            broker: true,
            controller: true,
            kraft: Some(true),
            tiered: true,
            ..Node::default()
        };
        assert_eq!([off(&full, true), off(&Node::default(), false)], ["", ""]);
        assert!(off(&full, false).starts_with("consumer lag"));
        assert!(
            off(&Node { controller: false, ..full.clone() }, true).ends_with("each controller too")
        );
        assert!(off(&Node { broker: false, ..full.clone() }, false).starts_with("restart checks"));
        assert_eq!(
            off(&Node { version: Some("3.8.1".into()), ..full }, true).matches("3.9").count(),
            2
        );
    }
}
