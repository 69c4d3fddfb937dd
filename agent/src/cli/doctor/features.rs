//! What this set-up does without, and why.

use super::report::{Item, Link};
use crate::{
    config::Config,
    daemon::Setup,
    model::{Mode, Node, Version},
    policy::Lineup,
};

pub(super) fn left_off(setup: &Setup, node: &Node, lineup: &Lineup) -> Vec<Item> {
    let config = &setup.config;
    let mut off = Vec::from_iter(of_the_node(node, config.kafka.is_some()).map(String::from));
    off.extend(
        setup.destination.is_none().then(|| "export, since there is no otlp.endpoint".into()),
    );
    off.extend(of_the_routes(config).map(String::from));
    for (name, _) in config.policy.iter().filter(|(_, policy)| policy.mode == Some(Mode::Off)) {
        off.push(format!("the policy {name}, since its mode is \"off\""));
    }
    for plugin in lineup.plugins().filter(|plugin| plugin.mode() == Mode::Shadow) {
        let name = &plugin.manifest().name;
        off.push(format!("alerts of the policy {name}, since its mode is \"shadow\""));
    }
    if config.policy.values().all(|policy| policy.allow.is_empty()) {
        off.push("actions, since no policy has an allow list".into());
    }
    off.into_iter().map(|text| Link::Features.off(text)).collect()
}

fn of_the_node(node: &Node, has_listener: bool) -> impl Iterator<Item = &'static str> {
    let is_old = node.release().is_some_and(|release| release < Version(3, 9));
    let all = [
        (
            node.broker && !has_listener,
            "consumer lag, exact copy lag, the names of missing brokers, quorum-degraded, restart checks and actions on Kafka, since the config has no [kafka]",
        ),
        (
            node.broker && !node.controller,
            "offline-partitions and unclean-election, since only a controller knows them; run an agent on each controller too",
        ),
        (
            node.controller && !node.broker && !has_listener,
            "restart checks, since the config has no [kafka]; on a controller it may name any broker",
        ),
        (
            node.controller && node.kraft && is_old,
            "unclean-election, since KRaft counts those only from Kafka 3.9",
        ),
        (
            node.broker && !node.tiered,
            "the tiered-storage rules, since the broker has no remote storage",
        ),
        (node.tiered && is_old, "exact copy lag, since it needs Kafka 3.9"),
    ];
    all.into_iter().filter_map(|(applies, text)| applies.then_some(text))
}

fn of_the_routes(config: &Config) -> Option<&'static str> {
    match config.routes.all() {
        [] => Some("notifications, since there is no [[route]]"),
        routes if routes.iter().all(|route| route.alertmanager_urls.is_empty()) => Some(
            "muting of the other agents in a maintenance, since no route has alertmanager_urls",
        ),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_off_follows_from_the_roles_and_the_version() {
        let off =
            |node: &Node, has_listener| Vec::from_iter(of_the_node(node, has_listener)).join("\n");
        let full =
            Node { broker: true, controller: true, kraft: true, tiered: true, ..Node::default() };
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
