//! What a reader costs for each collection, less what the broker spends when it is left alone.

use std::{collections::BTreeMap, ffi::OsString, fs, thread, time::Duration};

use super::stage::{PARTITIONS_A_TOPIC, Stage};

pub(super) const SPANS: usize = 3;
/// Parts of the names of a JVM's threads whose work no reader changes. The compilers' ends once it
/// has run for hours. The chores' comes in bursts, which would drown a cheap reader's cost.
const LEFT_OUT: [&str; 3] = [" CompilerThre", "kafka-scheduler", "metrics-meter-t"];
/// The starts of the names of the threads that answer JMX, the peers' HTTP and Kafka's protocol.
const SERVING: [&str; 7] = [
    "RMI TCP",
    "HTTP-Dispatcher",
    "prometheus-",
    "Jolokia",
    "jolokia",
    "data-plane-",
    "group-coordinat",
];

/// Something that collects the broker's metrics.
pub(super) trait Reader {
    /// Collects until the JVMs have compiled what that takes.
    fn warm_up(&self);

    /// Collects at its own pace for that long, and returns how many times.
    fn collect_for(&self, span: Duration) -> usize;

    /// Of one collection.
    fn delivered(&self) -> Delivered;

    /// Of its own process, if it has one.
    fn pid(&self) -> Option<u32>;
}

/// Numbers of series.
pub(super) struct Delivered {
    pub all: usize,
    pub partition_sizes: usize,
    pub topic_bytes_in: usize,
    pub group_lags: usize,
}

/// The CPU that each thread which serves readers had used at one moment.
pub(super) struct ServingThreads {
    pid: u32,
    before: BTreeMap<OsString, f64>,
}

/// By the broker, in seconds and bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Spent {
    pub seconds: f64,
    pub cpu: f64,
    pub garbage: f64,
}

/// Of one collection, in seconds and bytes.
pub(super) struct Cost {
    pub broker_cpu: f64,
    /// The same for each span.
    pub broker_cpus: Vec<f64>,
    pub garbage: f64,
    pub own_cpu: Option<f64>,
    pub resident: Option<f64>,
}

impl Cost {
    pub(super) fn measure(stage: &Stage, reader: &dyn Reader, idle: Spent, span: Duration) -> Self {
        let own_cpu = || reader.pid().map(cpu_seconds);
        let (mut collections, mut broker_cpus) = (0.0, Vec::new());
        let (mut cpu, mut garbage, mut own) = (0.0, 0.0, Some(0.0));
        for _ in 0..SPANS {
            let mut count = 0.0;
            let spent = stage.spent_on(|| {
                let before = own_cpu();
                count = reader.collect_for(span) as f64;
                own = own.and_then(|sum| Some(sum + own_cpu()? - before?));
            });
            let share = spent.seconds / idle.seconds;
            broker_cpus.push((spent.cpu - idle.cpu * share) / count);
            cpu += spent.cpu - idle.cpu * share;
            garbage += spent.garbage - idle.garbage * share;
            collections += count;
        }
        Self {
            broker_cpu: cpu / collections,
            broker_cpus,
            garbage: garbage / collections,
            own_cpu: own.map(|own| own / collections),
            resident: reader.pid().map(resident_bytes),
        }
    }

    pub(super) fn all_cpu(&self) -> f64 {
        self.broker_cpu + self.own_cpu.unwrap_or(0.0)
    }
}

impl ServingThreads {
    pub(super) fn of(pid: u32) -> Self {
        let is_serving = |name: &str| SERVING.iter().any(|start| name.starts_with(start));
        Self { pid, before: cpu_by_thread(pid, is_serving) }
    }

    /// A thread ends only after it has been idle for long, so leaving it out loses nothing.
    pub(super) fn cpu_seconds_since(&self) -> f64 {
        let now = Self::of(self.pid).before;
        now.iter().map(|(id, seconds)| seconds - self.before.get(id).unwrap_or(&0.0)).sum()
    }
}

impl Delivered {
    /// No reader may win by reading less.
    pub(super) fn check(&self, name: &str, stage: &Stage, has_partitions: bool) {
        let partitions = if has_partitions { stage.topics * PARTITIONS_A_TOPIC } else { 0 };
        let Self { partition_sizes: sizes, topic_bytes_in: topics, .. } = *self;
        assert!(sizes >= partitions, "{name} gave {sizes} sizes for {partitions} partitions");
        assert!(topics >= stage.topics, "{name} gave {topics} of {} topics", stage.topics);
    }
}

pub(super) fn idle(stage: &Stage, span: Duration) -> Spent {
    stage.spent_on(|| thread::sleep(span))
}

/// Of all threads, ended ones too, but those that are [`LEFT_OUT`].
pub(super) fn cpu_seconds(pid: u32) -> f64 {
    let all = (stat(pid, 14) + stat(pid, 15)) / rustix::param::clock_ticks_per_second() as f64;
    all - thread_cpu_seconds(pid, |name| LEFT_OUT.iter().any(|part| name.contains(part)))
}

/// Of the live threads whose names are `chosen`, to the nanosecond.
pub(super) fn thread_cpu_seconds(pid: u32, chosen: impl Fn(&str) -> bool) -> f64 {
    cpu_by_thread(pid, chosen).values().sum()
}

fn cpu_by_thread(pid: u32, chosen: impl Fn(&str) -> bool) -> BTreeMap<OsString, f64> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("a running process").flatten();
    let seconds = threads.filter_map(|thread| {
        let read = |file| fs::read_to_string(thread.path().join(file)).ok();
        read("comm").filter(|name| chosen(name))?;
        let nanoseconds: f64 = read("schedstat")?.split(' ').next()?.parse().ok()?;
        Some((thread.file_name(), nanoseconds / 1e9))
    });
    seconds.collect()
}

/// Mapped files included.
pub(super) fn resident_bytes(pid: u32) -> f64 {
    stat(pid, 24) * rustix::param::page_size() as f64
}

/// Fields are numbered as in proc_pid_stat(5).
fn stat(pid: u32, field: usize) -> f64 {
    let line = fs::read_to_string(format!("/proc/{pid}/stat")).expect("a running process");
    let text = line.rsplit_once(") ").and_then(|(_, rest)| rest.split(' ').nth(field - 3));
    text.and_then(|text| text.parse().ok()).expect("a number")
}

/// The least, the median and the most.
pub(super) fn spread(values: &[f64]) -> [f64; 3] {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    [0, sorted.len() / 2, sorted.len() - 1].map(|place| sorted[place])
}
