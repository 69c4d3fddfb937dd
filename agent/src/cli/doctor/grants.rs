//! Missing ACLs, as the commands that grant them.

use std::collections::{BTreeMap, BTreeSet};

use super::report::{Item, Link};
use crate::{
    config::Config,
    kafka::Acl,
    model::{
        Mode,
        action_kind::{RUN_HOOK, SHED_LEADERS},
        text::quoted,
    },
};

pub(super) fn for_reading(missing: &[Acl], broker: &str, principal: Option<&str>) -> Vec<Item> {
    // A single name is reported only where the wildcard is granted.
    let (lacking, denied): (Vec<_>, Vec<_>) =
        missing.iter().cloned().partition(|acl| parts(acl).1.is_none_or(|(_, name)| name == "*"));
    let mut items = vec![match lacking.is_empty() {
        true => Link::Acls.pass("the agent has the grants for reading"),
        false => Item {
            commands: commands(&lacking, broker, principal),
            ..Link::Acls.fail(format!("the agent lacks {}; grant that:", list(&lacking)))
        },
    }];
    items.extend((!denied.is_empty()).then(|| {
        Link::Acls.warn(format!(
            "a Deny rule takes away {}; remove it, or those stay unwatched",
            list(&denied)
        ))
    }));
    items
}

/// The kinds of action on Kafka that some policy is allowed. Outside `enforce`, a person may approve one.
pub(super) fn allowed_kinds(config: &Config) -> BTreeSet<&str> {
    let policies = config.policy.values().filter(|policy| policy.mode != Some(Mode::Off));
    let kinds = policies.flat_map(|policy| &policy.allow).map(String::as_str);
    kinds.filter(|&kind| kind != RUN_HOOK).collect()
}

/// `missing` holds whatever any action would lack. Only what `kinds` need is asked for.
pub(super) fn for_acting(
    kinds: &BTreeSet<&str>,
    mut missing: Vec<Acl>,
    broker: &str,
    principal: Option<&str>,
) -> Item {
    missing.retain(|acl| match acl {
        Acl::AlterCluster => kinds.contains(SHED_LEADERS),
        Acl::AlterClusterConfigs => kinds.iter().any(|&kind| kind != SHED_LEADERS),
        _ => true,
    });
    let kinds = Vec::from_iter(kinds.iter().copied()).join(", ");
    if missing.is_empty() {
        return Link::Acls.pass(format!("the agent has the grants for {kinds}"));
    }
    let caution = match missing.contains(&Acl::AlterCluster) {
        true => format!(
            " (Alter on Cluster also lets it change ACLs and logins; to do without, drop {SHED_LEADERS})"
        ),
        false => String::new(),
    };
    let text = format!("for {kinds}, the agent lacks {}{caution}; grant that:", list(&missing));
    Item { commands: commands(&missing, broker, principal), ..Link::Acls.fail(text) }
}

/// One for each resource.
fn commands(acls: &[Acl], broker: &str, principal: Option<&str>) -> Vec<String> {
    let mut by_resource = BTreeMap::<_, String>::new();
    for (operation, resource) in acls.iter().map(parts) {
        *by_resource.entry(resource).or_default() += &format!(" --operation {operation}");
    }
    let principal = quoted(&format!("User:{}", principal.unwrap_or("NAME")));
    let each = by_resource.into_iter().map(|(resource, operations)| {
        let resource = resource.map_or("cluster".into(), |(kind, name)| format!("{kind} {}", quoted(name)));
        format!(
            "kafka-acls.sh --bootstrap-server {} --command-config admin.properties --add --allow-principal {principal} --{resource}{operations}",
            quoted(broker)
        )
    });
    each.collect()
}

/// The operation, and the kind and name of its resource unless that is the cluster.
fn parts(acl: &Acl) -> (&'static str, Option<(&'static str, &str)>) {
    match acl {
        Acl::DescribeCluster => ("Describe", None),
        Acl::DescribeClusterConfigs => ("DescribeConfigs", None),
        Acl::AlterCluster => ("Alter", None),
        Acl::AlterClusterConfigs => ("AlterConfigs", None),
        Acl::DescribeTopic(name) => ("Describe", Some(("topic", name))),
        Acl::DescribeTopicConfigs(name) => ("DescribeConfigs", Some(("topic", name))),
        Acl::CreateTopic(name) => ("Create", Some(("topic", name))),
        Acl::ReadTopic(name) => ("Read", Some(("topic", name))),
        Acl::WriteTopic(name) => ("Write", Some(("topic", name))),
        Acl::DeleteTopic(name) => ("Delete", Some(("topic", name))),
        Acl::DescribeGroup(name) => ("Describe", Some(("group", name))),
    }
}

fn list(acls: &[Acl]) -> String {
    Vec::from_iter(acls.iter().map(Acl::to_string)).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_grants_of_the_allowed_actions_are_asked_for() {
        let asked = |policies: &str| {
            let config: Config = toml::from_str(policies).unwrap();
            let missing = vec![Acl::AlterCluster, Acl::AlterClusterConfigs];
            let item = for_acting(&allowed_kinds(&config), missing, "k:1", None);
            item.commands.concat().split(" --operation ").skip(1).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(asked("policy.a.allow = ['resize-pool']"), "AlterConfigs");
        assert_eq!(asked("policy.a.allow = ['shed-leaders', 'run-hook']"), "Alter");
        assert_eq!(asked("policy.a = { allow = ['shed-leaders'], mode = 'off' }"), "");
    }

    #[test]
    fn a_name_stays_one_word_and_a_deny_rule_gets_no_grant() {
        let missing = [Acl::DescribeGroup("*".into()), Acl::DescribeTopic("secret".into())];
        let [lacking, denied] = &for_reading(&missing, "k:1", Some("CN=a b;$(x)"))[..] else {
            panic!()
        };
        let words = shlex::split(&lacking.commands.concat()).unwrap();
        assert_eq!(words[7..], ["User:CN=a b;$(x)", "--group", "*", "--operation", "Describe"]);
        assert!(denied.commands.is_empty() && denied.text.contains("Describe on Topic secret"));
    }
}
