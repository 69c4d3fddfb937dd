//! Kafka's own Java clients, in one JVM for each cluster, so that no step has to start one.

mod clients;
mod raw;
mod settings;
mod topics;

use std::sync::Arc;

pub use clients::{Background, Consumer, Producer, Transaction, Values};
pub use raw::Misuse;
pub use topics::Topic;

use crate::{
    JMX_PASSWORD, JMX_USER, Node, Pki,
    conversation::{self, Conversation, Request},
    kafka::Release,
};

const SOURCES: [(&str, &str); 5] = [
    ("Driver.java", include_str!("../../java/Driver.java")),
    ("Administration.java", include_str!("../../java/Administration.java")),
    ("Client.java", include_str!("../../java/Client.java")),
    ("RawClient.java", include_str!("../../java/RawClient.java")),
    conversation::SOURCE,
];

/// It runs one command at a time, and uses the plaintext listeners, as `User:ANONYMOUS`.
pub struct Driver {
    jvm: Arc<Conversation>,
}

impl Driver {
    pub(crate) fn start(release: &Release, bootstrap: &str) -> Self {
        let mut command = release.jvm("driver", &SOURCES);
        command.args(Pki::agent().jvm_flags()).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        command.args(["Driver", bootstrap]);
        Self { jvm: Arc::new(Conversation::start("driver", command)) }
    }

    /// An attribute as Java's own JMX client reads it, or nothing if there is no such bean.
    pub fn attribute(&self, node: &Node, bean: &str, attribute: &str) -> Option<String> {
        let request = Request::new("attribute")
            .with("address", node.jmx.address)
            .with("registry-tls", node.jmx.setup.registry_tls)
            .with("user", JMX_USER)
            .with("password", JMX_PASSWORD);
        self.optional_text(request.with("bean", bean).with("attribute", attribute))
    }

    /// The same for a number.
    pub fn number(&self, node: &Node, bean: &str, attribute: &str) -> Option<f64> {
        self.attribute(node, bean, attribute).map(|text| text.parse().expect("a numeric attribute"))
    }

    fn optional_text(&self, request: Request) -> Option<String> {
        self.jvm.ask(request).strip_prefix('=').map(str::to_owned)
    }
}
