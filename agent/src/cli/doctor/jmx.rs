//! The link to JMX, and what is seen through it: the JVM's own guards, and the log dirs.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use brokerguard_jmx::Value;

use super::{
    audit::{self, Guards},
    report::{Item, Link},
};
use crate::{
    cli::host::{self, Account, JmxFlags, Leave},
    collect::Glance,
    config::Config,
    files,
    model::{Node, Sight},
    series::Timestamp,
};

const LOG_DIRS: &str = "kafka.log:type=LogManager,name=LogDirectoryOffline,logDirectory=*";

/// The node is blank if JMX does not tell it.
pub(super) fn examine(config: &Config, agent: &Account, now: Timestamp) -> (Node, Vec<Item>) {
    look(config, agent, now).unwrap_or_else(|sight| {
        let mut items = vec![Link::Jmx.fail(sight.reason().unwrap_or_default())];
        let bound = host::listening(config.jmx.address.port()).unwrap_or_default();
        items.extend(audit::exposure(&bound));
        items.extend([Link::JmxAudit, Link::LogDirs].map(|link| link.skip("it needs JMX")));
        (Node::default(), items)
    })
}

fn look(config: &Config, agent: &Account, now: Timestamp) -> Result<(Node, Vec<Item>), Sight> {
    let mut jmx = Glance::open(&config.jmx, now)?;
    let (node, address) = (jmx.node.clone(), config.jmx.address);
    let mut items = vec![match node.broker || node.controller {
        true => Link::Jmx.pass(format!("{address} is {node}")),
        false => Link::Jmx.fail(format!(
            "the JVM at {address} has no Kafka beans; unless it is just starting, point jmx.address at the broker, and check its metrics.jmx.exclude"
        )),
    }];
    items.extend(audit::judge(&guards(&mut jmx, config)?));
    items.extend(Link::JmxAudit.expiring(&jmx.certificates, now));
    for bean in jmx.beans(LOG_DIRS)? {
        let is_offline = jmx.value(bean.as_str(), "Value")?.as_number().is_some_and(|it| it > 0.0);
        let dir = PathBuf::from(&*bean.property("logDirectory").unwrap_or_default());
        items.extend(log_dir(&dir, is_offline, node.tiered, agent));
    }
    Ok((node, items))
}

fn guards(jmx: &mut Glance, config: &Config) -> Result<Guards, Sight> {
    let Value::List(rows) = jmx.value("java.lang:type=Runtime", "SystemProperties")? else {
        return Err(Sight::Silent { reason: "the JVM does not tell its system properties".into() });
    };
    let text = |row: &Value, key| Some(row.member(key)?.as_text()?.to_owned());
    let system: HashMap<_, _> =
        rows.iter().filter_map(|row| text(row, "key").zip(text(row, "value"))).collect();
    let [home, start] = ["java.home", "user.dir"].map(|key| PathBuf::from_iter(system.get(key)));
    let passwords =
        system.keys().filter(|key| key.starts_with("javax.net.ssl.") && key.ends_with("Password"));
    let passwords = passwords.min().cloned();

    let flags = JmxFlags::new(system, |path| files::read_properties(&start.join(path)));
    let access = flags.get("access.file").map(|path| start.join(path));
    let access = access.unwrap_or(home.join("conf/management/jmxremote.access"));
    let roles = files::read_properties(&access);
    let roles = roles.map_err(|error| format!("cannot read {}: {error}", access.display()));
    let mut ports = vec![config.jmx.address.port(), jmx.session.connector_port()];
    ports.dedup();
    let bound = ports.into_iter().map(host::listening).collect::<Result<Vec<_>, _>>();
    Ok(Guards {
        tls: jmx.session.server_certificate().is_some(),
        checked: jmx.session.authentication(),
        bound: bound.map(|each| each.concat()).unwrap_or_default(),
        roles: flags.unread.clone().map_or(roles, Err),
        local_only: flags.is_on("local.only"),
        password_property: passwords,
    })
}

fn log_dir(dir: &Path, is_offline: bool, is_tiered: bool, agent: &Account) -> Vec<Item> {
    let (link, shown) = (Link::LogDirs, dir.display());
    let estimate =
        |why: String| is_tiered.then(|| Link::Features.off(format!("exact copy lag, since {why}")));
    let (item, feature) = match agent.obstacle(dir, Leave::List) {
        _ if is_offline => {
            (link.fail(format!("{shown} has failed; mend its disk, and restart the broker")), None)
        }
        _ if dir.join("meta.properties").try_exists().is_ok_and(|exists| !exists) => {
            let why = format!(
                "the broker's {shown} is not at that path here; mount it there for the agent"
            );
            (link.warn(&why), estimate(why))
        }
        Some(shut) => (
            link.pass(format!("{shown} is online, and closed to {agent}")),
            estimate(format!(
                "{} is closed to {agent}; let that user list it and the folders in it",
                shut.display()
            )),
        ),
        None => (link.pass(format!("{shown} is online")), None),
    };
    [item].into_iter().chain(feature).collect()
}
