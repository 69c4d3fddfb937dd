//! Missing ACLs, as the commands that grant them.

use std::collections::{BTreeMap, BTreeSet};

use super::report::{CheckResult, Component};
use crate::{
    config::Config,
    kafka::Acl,
    model::{ActionKind, Mode, text::quoted},
    remedy,
};

type Kinds = BTreeSet<ActionKind>;

/// Whom the commands grant to, and through which broker.
pub(super) struct Grantee {
    pub broker: String,
    pub principal: Option<String>,
}

pub(super) fn for_reading(missing: &[Acl], grantee: &Grantee) -> Vec<CheckResult> {
    // A single name is reported only where the wildcard is granted.
    let (lacking, denied): (Vec<_>, Vec<_>) =
        missing.iter().cloned().partition(|acl| parts(acl).1.is_none_or(|(_, name)| name == "*"));
    let mut items = Vec::new();
    if lacking.is_empty() {
        items.push(Component::Acls.pass("the agent has the grants for reading"));
    } else {
        let failure =
            Component::Acls.fail(format!("the agent lacks {}; grant that:", list(&lacking)));
        items.push(CheckResult { commands: commands(&lacking, grantee), ..failure });
    }
    if !denied.is_empty() {
        let denied = list(&denied);
        let text = format!("a Deny rule takes away {denied}; remove it, or those stay unwatched");
        items.push(Component::Acls.warn(text));
    }
    items
}

/// The agent finds every fault without an optional ACL, but says less about the cause.
pub(super) fn for_optional(missing: Acl, grantee: &Grantee) -> CheckResult {
    let gain = match missing {
        Acl::ReadTopic(_) => {
            "name the topic that gains producer ids (Read also allows reading records)"
        }
        _ => "name an open transaction, and tell whether it hangs",
    };
    let missing = [missing];
    let text = format!("with {}, the agent could {gain}; to grant that:", list(&missing));
    CheckResult { commands: commands(&missing, grantee), ..Component::Acls.note(text) }
}

/// The kinds of action on Kafka that some policy is allowed. Outside `enforce`, a person may approve one.
pub(super) fn allowed_kinds(config: &Config) -> Kinds {
    let policies = config.policy.values().filter(|policy| policy.mode != Some(Mode::Off));
    let kinds = policies.flat_map(|policy| policy.allowed_kinds());
    kinds.filter(|&kind| kind != ActionKind::RunHook).collect()
}

/// Whether one of the kinds needs an ACL on every topic, or on every transactional id.
pub(super) fn need_wildcards(kinds: &Kinds) -> bool {
    kinds.iter().flat_map(|&kind| remedy::acls(kind)).any(|acl| parts(&acl).1.is_some())
}

/// `missing` holds whatever any action would lack. Only what `kinds` need is asked for.
pub(super) fn for_acting(kinds: &Kinds, mut missing: Vec<Acl>, grantee: &Grantee) -> CheckResult {
    let needing = |acl: &Acl| names(kinds.iter().filter(|&&it| remedy::acls(it).contains(acl)));
    // Every kind needs the ACLs on the lease topic.
    let is_on_lease_topic = |acl: &Acl| parts(acl).1.is_some_and(|(_, name)| name != "*");
    missing.retain(|acl| is_on_lease_topic(acl) || !needing(acl).is_empty());
    let mut caution = String::new();
    if missing.contains(&Acl::AlterCluster) {
        caution = format!(
            " (Alter on Cluster also lets it change ACLs and logins; to do without, drop {})",
            needing(&Acl::AlterCluster)
        );
    }
    let kinds = names(kinds.iter());
    if missing.is_empty() {
        return Component::Acls.pass(format!("the agent has the grants for {kinds}"));
    }
    let text = format!("for {kinds}, the agent lacks {}{caution}; grant that:", list(&missing));
    CheckResult { commands: commands(&missing, grantee), ..Component::Acls.fail(text) }
}

/// `feature` is the section of the config that needs a topic of its own.
pub(super) fn for_topic(feature: &str, missing: &[Acl], grantee: &Grantee) -> CheckResult {
    if missing.is_empty() {
        return Component::Acls.pass(format!("the agent has the grants for {feature}"));
    }
    let text = format!("for {feature}, the agent lacks {}; grant that:", list(missing));
    CheckResult { commands: commands(missing, grantee), ..Component::Acls.fail(text) }
}

/// One for each resource.
fn commands(acls: &[Acl], grantee: &Grantee) -> Vec<String> {
    let mut by_resource = BTreeMap::<_, String>::new();
    for (operation, resource) in acls.iter().map(parts) {
        *by_resource.entry(resource).or_default() += &format!(" --operation {operation}");
    }
    let principal = quoted(&format!("User:{}", grantee.principal.as_deref().unwrap_or("NAME")));
    let broker = quoted(&grantee.broker);
    let each = by_resource.into_iter().map(|(resource, operations)| {
        let resource = resource.map_or("cluster".into(), |(kind, name)| format!("{kind} {}", quoted(name)));
        format!(
            "kafka-acls.sh --bootstrap-server {broker} --command-config admin.properties --add --allow-principal {principal} --{resource}{operations}"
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
        Acl::AlterTopicConfigs(name) => ("AlterConfigs", Some(("topic", name))),
        Acl::CreateTopic(name) => ("Create", Some(("topic", name))),
        Acl::ReadTopic(name) => ("Read", Some(("topic", name))),
        Acl::WriteTopic(name) => ("Write", Some(("topic", name))),
        Acl::DeleteTopic(name) => ("Delete", Some(("topic", name))),
        Acl::DescribeTransactionalId(name) => ("Describe", Some(("transactional-id", name))),
        Acl::DescribeGroup(name) => ("Describe", Some(("group", name))),
    }
}

fn names<'a>(kinds: impl Iterator<Item = &'a ActionKind>) -> String {
    Vec::from_iter(BTreeSet::from_iter(kinds.map(|kind| kind.name()))).join(", ")
}

fn list(acls: &[Acl]) -> String {
    Vec::from_iter(acls.iter().map(Acl::to_string)).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grantee(principal: Option<&str>) -> Grantee {
        Grantee { broker: "k:1".into(), principal: principal.map(String::from) }
    }

    #[test]
    fn only_the_grants_of_the_allowed_actions_are_asked_for() {
        let asked = |policies: &str| {
            let config: Config = toml::from_str(policies).unwrap();
            let missing = vec![Acl::AlterCluster, Acl::AlterClusterConfigs];
            let item = for_acting(&allowed_kinds(&config), missing, &grantee(None));
            item.commands.concat().split(" --operation ").skip(1).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(asked("policy.a.allow = ['resize-pool']"), "AlterConfigs");
        assert_eq!(asked("policy.a.allow = ['shed-leaders', 'run-hook']"), "Alter");
        assert_eq!(asked("policy.a = { allow = ['shed-leaders'], mode = 'off' }"), "");
    }

    #[test]
    fn a_name_stays_one_word() {
        let missing = [Acl::DescribeGroup("*".into())];
        let lacking = for_reading(&missing, &grantee(Some("CN=a b;$(x)"))).remove(0);
        let words = shlex::split(&lacking.commands.concat()).unwrap();
        assert_eq!(words[7..], ["User:CN=a b;$(x)", "--group", "*", "--operation", "Describe"]);
    }

    #[test]
    fn a_deny_rule_gets_no_grant() {
        let denied = for_reading(&[Acl::DescribeTopic("secret".into())], &grantee(None)).remove(1);
        assert!(denied.commands.is_empty() && denied.text.contains("Describe on Topic secret"));
    }
}
