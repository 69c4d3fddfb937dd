//! Apache Kafka, from Maven Central.

mod builder;
mod cluster;
mod disk;
mod hanging;
pub(crate) mod loop_disk;
mod node;
mod properties;
mod release;
mod remote_store;
mod zookeeper;

pub use builder::{ClusterBuilder, Role};
pub use cluster::Cluster;
pub(crate) use hanging::Hang;
pub use node::Node;
pub(crate) use release::Release;
pub use release::{KAFKA_3_6, KAFKA_3_9, KAFKA_4_1, KAFKA_4_4, VERSIONS};
pub use remote_store::{Effect, Operation, RemoteStore};
