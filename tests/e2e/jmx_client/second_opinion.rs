//! The `jmx` crate, which embeds a JVM and so uses Java's own client, as an independent reader.

use std::collections::BTreeSet;

use brokerguard_jmx::{Session, Value};
use brokerguard_lab::{Cluster, JmxSetup, KAFKA_4_1, Topic};
use jmx::{MBeanAddress, MBeanClient, MBeanClientTrait};

use super::{name, value};

#[test]
fn our_client_and_the_jmx_crate_agree_on_a_real_broker() {
    // That crate can neither log in nor use TLS.
    let cluster = Cluster::builder(KAFKA_4_1).jmx(JmxSetup::open()).start();
    cluster.driver().create_topic(Topic::new("orders.eu").partitions(3));
    cluster.driver().produce("orders.eu", 300);
    let port = &cluster.node(1).jmx;
    let mut ours = Session::connect(&port.options()).unwrap();
    let theirs = MBeanClient::connect(MBeanAddress::address(port.address.to_string())).unwrap();

    let mut compared = Vec::new();
    for (pattern, attribute) in [
        ("kafka.server:type=BrokerTopicMetrics,topic=orders.eu,*", "Count"),
        ("kafka.log:type=Log,topic=orders.eu,*", "Value"),
        ("kafka.cluster:type=Partition,topic=orders.eu,*", "Value"),
        ("kafka.network:type=RequestMetrics,name=RequestBytes,request=Produce", "Mean"),
        ("kafka.server:type=KafkaServer,name=ClusterId", "Value"),
    ] {
        let beans: BTreeSet<_> = ours.query(&name(pattern)).unwrap().into_iter().collect();
        let listed = theirs.query_names(pattern, "").unwrap();
        assert_eq!(beans, listed.iter().map(|bean| name(bean)).collect());
        assert!(!beans.is_empty(), "{pattern}");
        for bean in listed {
            let expected: serde_json::Value = theirs.get_attribute(&bean, attribute).unwrap();
            let found = value(&mut ours, &bean, attribute);
            assert_eq!(
                (found.as_number(), found.as_text()),
                (expected.as_f64(), expected.as_str()),
                "{bean}"
            );
            compared.push(found);
        }
    }
    assert!(compared.contains(&Value::Integer(300)), "{compared:?}");
}
