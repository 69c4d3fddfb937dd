//! `init`, `doctor` and `check`, as an operator uses them.

mod check;
mod doctor;
mod init;
mod log_dirs;

use brokerguard_lab::{ClusterBuilder, Node, Scratch};

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

/// The listener `LOGIN` lets in the user `agent`, who has no ACL. The others are unrestricted.
pub(crate) fn with_acls(cluster: ClusterBuilder) -> ClusterBuilder {
    cluster
        .listener("LOGIN", "SASL_PLAINTEXT")
        .set("listener.name.login.sasl.enabled.mechanisms", "PLAIN")
        .set(
            "listener.name.login.plain.sasl.jaas.config",
            format!("{PLAIN} user_agent=\"secret\";"),
        )
        .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .set("super.users", "User:ANONYMOUS")
}

/// The `[kafka]` of that user, with its properties in `folder`.
pub(crate) fn as_restricted_user(node: &Node, folder: &Scratch) -> String {
    let properties = format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n\
         sasl.jaas.config={PLAIN} username=\"agent\" password=\"secret\";"
    );
    let file = folder.write("client.properties", properties);
    format!("[kafka]\nbootstrap = \"{}\"\nproperties_file = {file:?}\n", node.listener("LOGIN"))
}
