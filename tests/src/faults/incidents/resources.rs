//! A broker that runs out of heap, descriptors, memory maps or disk, or whose disk stalls.

use std::{fs, process::Command};

use rustix::process::{Resource, getrlimit};

use super::{SHORT, clients, config, logs, no_small_disks};
use crate::{
    Misuse, Process, Producer, Topic,
    faults::{Fault, Scene, Suite},
};

const ALONE: Fault = Fault { alone: true, ..Fault::USUAL };
/// A small disk is full within minutes. The machine's own, which other programs write to, is not.
const SMALL_DISKS_ONLY: &str = "
[policy.capacity.settings]
full_warning = '30m'
full_critical = '30m'
";

const FILLING: Fault = Fault { rule: "disk-filling", obstacle: no_small_disks, ..ALONE };

const SEGMENTS: u32 = 15_000;

/// Appends 400 kB a second to a file, for two minutes at most.
const WRITER: &str = r#"for _ in $(seq 240); do head -c 200000 /dev/zero >>"$0"; sleep 0.5; done"#;

pub(super) fn limits() -> Suite {
    let faults = vec![
        Fault {
            name: "file-system-stalls",
            rule: "latency-tail",
            // Neither the disk under it nor the JVM is slow, so the agent must blame neither.
            cause: "unknown",
            prepare: |scene| scene.trickle(scene.topic.into()),
            inject: |scene| scene.stall = Some(scene.cluster.node(1).stall_writes()),
            ..ALONE
        },
        Fault {
            name: "descriptors-leak",
            rule: "descriptors-exhaustion",
            cause: "connections",
            prepare: |scene| {
                let broker = scene.cluster.node(1).process();
                broker.limit_descriptors(Some(broker.descriptors() + 1_100));
            },
            inject: |scene| scene.misuse("PLAINTEXT", Misuse::LeakConnections, 20, 1_000),
            heal: |scene| scene.cluster.node(1).process().limit_descriptors(None),
            ..ALONE
        },
        clients::FLOOD,
    ];
    Suite { cluster: |cluster| cluster.hanging_disks(), config: config(""), faults }
}

pub(super) fn maps() -> Suite {
    let tiny = Fault {
        name: "tiny-segments-use-up-maps",
        rule: "maps-exhaustion",
        cause: "segments",
        says: "runs out of memory maps in",
        obstacle: || no_small_disks().or_else(maps_out_of_reach),
        prepare: |scene| {
            let topic = Topic::new(scene.topic).partitions(50).set("segment.index.bytes", 24);
            scene.cluster.driver().create_topic(topic.set("index.interval.bytes", 0));
        },
        // Two batches fill a segment's index. The segment takes one descriptor and two maps.
        inject: |scene| {
            let producer = Producer::to(scene.topic).size(10).rate(500).at_most(2 * SEGMENTS);
            let producer = producer.set("batch.size", 0);
            scene.clients.push(scene.cluster.driver().start_producer(producer));
        },
        ..ALONE
    };
    Suite {
        // Kafka syncs each segment that it rolls, which costs nothing in memory.
        cluster: |cluster| cluster.small_disk(1, 2_000_000),
        // The forecast looks two windows ahead, and must reach the limit from under half of it.
        config: config("\n[policy.resources.rule.maps-exhaustion]\nwindow = '60s'\n"),
        faults: vec![tiny],
    }
}

pub(super) fn heap() -> Suite {
    const PARTITIONS: usize = 50;
    let leak = Fault {
        name: "producer-ids-fill-heap",
        rule: "heap-exhaustion",
        cause: "producer-ids",
        prepare: |scene| {
            scene.cluster.driver().create_topic(Topic::new(scene.topic).partitions(PARTITIONS));
            // The rule learns how fast garbage usually grows from a window and a half.
            scene.agent.wait_for_rounds(36);
        },
        // An id takes about 300 bytes, so the broker outlives the last of these.
        inject: |scene| {
            let how = Misuse::NewProducers { topic: scene.topic, partitions: PARTITIONS };
            scene.misuse("PLAINTEXT", how, 3_500, 200_000);
        },
        ..ALONE
    };
    Suite {
        cluster: |cluster| {
            let flags = ["-XX:-UseSerialGC", "-XX:+UseG1GC", "-Xms128m", "-Xmx128m", "-Xmn12m"];
            flags.into_iter().fold(cluster, |cluster, flag| cluster.jvm_flag(flag))
        },
        // The old generation grows in steps, and each quarter of the window must see several.
        config: config("\n[policy.resources]\nwindow = '24s'\n"),
        faults: vec![leak],
    }
}

pub(super) fn log_dir() -> Suite {
    let faults = vec![
        Fault {
            name: "topic-fills-disk",
            cause: "topic-growth",
            says: "topic-fills-disk",
            prepare: |scene| scene.cluster.driver().create_topic(scene.topic),
            inject: |scene| scene.start_producer(),
            ..FILLING
        },
        Fault {
            name: "future-record-fills-disk",
            cause: "future-timestamps",
            prepare: logs::FUTURE.prepare,
            inject: logs::FUTURE.inject,
            ..FILLING
        },
    ];
    Suite {
        cluster: |cluster| cluster.small_disk(1, 200),
        config: [SHORT, SMALL_DISKS_ONLY].concat(),
        faults,
    }
}

pub(super) fn application_log() -> Suite {
    let logs = Fault {
        name: "own-logs-fill-disk",
        cause: "application-log",
        inject: write_to_the_application_log,
        ..FILLING
    };
    Suite {
        cluster: |cluster| cluster.small_application_log_disk(100),
        config: [SHORT, SMALL_DISKS_ONLY].concat(),
        faults: vec![logs],
    }
}

fn write_to_the_application_log(scene: &mut Scene) {
    let mut writer = Command::new("sh");
    writer.args(["-c", WRITER]).arg(scene.cluster.node(1).application_log_dir().join("server.log"));
    scene.process = Some(Process::spawn(writer, &scene.agent.folder().join("writer.log")));
}

/// The lab never changes a limit of the host, so the forecast must be able to reach this one.
fn maps_out_of_reach() -> Option<String> {
    let needed = u64::from(SEGMENTS) + 1_000;
    if let Some(limit) = getrlimit(Resource::Nofile).maximum.filter(|limit| *limit < needed) {
        return Some(format!("The broker needs {needed} descriptors, and may have only {limit}."));
    }
    let limit = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    match limit.and_then(|text| text.trim().parse::<u64>().ok()) {
        Some(..=65_530) => None,
        Some(limit) => {
            Some(format!("vm.max_map_count is {limit}, which is too far for a forecast."))
        }
        None => Some("This machine does not tell its vm.max_map_count.".into()),
    }
}
