//! One Kafka process, with the ports and folders that it keeps across restarts.

use std::{
    collections::BTreeMap,
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
};

use super::{
    ClusterBuilder, Release, Role,
    disk::{self, SmallDisk},
    hanging,
    loop_disk::{DiskLimit, Limit, LoopDisk},
    release::STARTED,
};
use crate::{JmxPort, Process, Scratch, Signal, free_port, locked, run, wait_for};

pub(super) const PLAINTEXT: &str = "PLAINTEXT";
pub(super) const CONTROLLER: &str = "CONTROLLER";
const APPLICATION_LOGS: &str = "application-logs";
const STALL_MARKER: &str = "writes.stalled";

pub struct Node {
    pub id: u32,
    pub role: Role,
    pub jmx: JmxPort,
    pub log_dirs: Vec<PathBuf>,
    pub(super) listeners: Vec<(String, SocketAddr)>,
    release: Release,
    jvm_flags: Vec<String>,
    /// A library to load into the JVM.
    preload: Option<PathBuf>,
    application_log_megabytes: Option<u32>,
    ready_line: String,
    process: Mutex<Option<Arc<Process>>>,
    _small_disk: Option<SmallDisk>,
    loop_disk: Option<LoopDisk>,
    folder: Scratch,
}

impl Node {
    pub(super) fn new(id: u32, role: Role, plan: &ClusterBuilder, release: &Release) -> Self {
        let folder = Scratch::new(&format!("node{id}"));
        let mut log_dirs: Vec<_> =
            (1..=plan.log_dirs).map(|number| folder.join(format!("logs{number}"))).collect();
        log_dirs.iter().for_each(|dir| fs::create_dir(dir).expect("a log dir"));
        let small_disk =
            plan.small_disks.iter().find(|&&(node, _)| node == id).map(|&(_, size)| {
                let disk = SmallDisk::mount(&log_dirs[0], size);
                log_dirs[0] = disk.path.clone();
                disk
            });
        let loop_disk = plan.loop_disks.iter().find(|&&(node, _)| node == id).map(|&(_, size)| {
            let disk = LoopDisk::mount(&log_dirs[0], size);
            log_dirs[0] = disk.path.clone();
            disk
        });
        let mut listeners = Vec::new();
        if role.is_broker() {
            listeners.push(PLAINTEXT);
            listeners.extend(plan.listeners.iter().map(|(name, _)| name.as_str()));
        }
        listeners.extend(role.is_controller().then_some(CONTROLLER));
        let jvm_flags = plan.jvm_flags.iter().filter(|(only, _)| only.is_none_or(|it| it == id));
        let listen = |name: &str| (name.into(), (Ipv4Addr::LOCALHOST, free_port()).into());
        Self {
            id,
            role,
            jmx: JmxPort::new(plan.jmx.clone()),
            log_dirs,
            listeners: listeners.into_iter().map(listen).collect(),
            release: release.clone(),
            jvm_flags: jvm_flags.map(|(_, flag)| flag.clone()).collect(),
            preload: plan.hanging_disks.then(|| hanging::library(&folder)),
            application_log_megabytes: plan.application_log_megabytes,
            ready_line: match plan.zookeeper {
                true => format!("[KafkaServer id={id}] started"),
                false => STARTED.into(),
            },
            process: Mutex::default(),
            _small_disk: small_disk,
            loop_disk,
            folder,
        }
    }

    pub(super) fn configure(&self, properties: &str) {
        self.folder.write("server.properties", properties);
    }

    pub(super) fn format(&self, cluster_id: &str) {
        let metadata = self.metadata_dir();
        run(Command::new("cp").arg("-R").arg(self.release.formatted_metadata()).arg(&metadata));
        let identity = format!("version=1\ncluster.id={cluster_id}\nnode.id={}\n", self.id);
        for dir in self.log_dirs.iter().chain([&metadata]) {
            fs::write(dir.join("meta.properties"), &identity).expect("meta.properties");
        }
    }

    pub fn properties_file(&self) -> PathBuf {
        self.folder.join("server.properties")
    }

    /// It has the output of all the node's runs.
    pub fn log_file(&self) -> PathBuf {
        self.folder.join("server.log")
    }

    pub fn metadata_dir(&self) -> PathBuf {
        self.folder.join("metadata")
    }

    /// The running node's `kafka.logs.dir`. The lab's nodes write nothing there themselves.
    pub fn application_log_dir(&self) -> PathBuf {
        assert!(self.application_log_megabytes.is_some(), "build the cluster with such a disk");
        disk::as_seen_by(&self.process(), &self.folder.join(APPLICATION_LOGS))
    }

    /// Of the broker's plaintext listener.
    #[track_caller]
    pub fn address(&self) -> SocketAddr {
        self.listener(PLAINTEXT)
    }

    #[track_caller]
    pub fn listener(&self, name: &str) -> SocketAddr {
        let found = self.listeners.iter().find(|(own, _)| own == name);
        found.unwrap_or_else(|| panic!("node {} has no listener {name}", self.id)).1
    }

    /// Returns once the node serves. After a kill, that takes until its old session expires.
    pub fn start(&self) {
        self.launch();
        self.wait_until_ready();
    }

    /// Starts the node without waiting for it.
    pub fn launch(&self) {
        self.launch_with(&self.jmx.jvm_flags());
    }

    /// With these flags in place of the lab's JMX settings, as `KAFKA_JMX_OPTS` would give them.
    pub fn restart_with_jmx(&self, flags: &str) {
        self.stop();
        self.launch_with(&Vec::from_iter(flags.split_whitespace().map(String::from)));
        self.wait_until_ready();
    }

    fn launch_with(&self, jmx_flags: &[String]) {
        assert!(!self.is_running(), "node {} is already running", self.id);
        let mut command = self.release.server_jvm();
        command.args(jmx_flags).args(&self.jvm_flags);
        if let Some(megabytes) = self.application_log_megabytes {
            let dir = self.folder.join(APPLICATION_LOGS);
            fs::create_dir_all(&dir).expect("a folder for the application log");
            command.arg(format!("-Dkafka.logs.dir={}", dir.display()));
            command = disk::with_small_disk(&command, &dir, megabytes);
        }
        if let Some(library) = &self.preload {
            command.env("LD_PRELOAD", library).env("LAB_STALL", self.folder.join(STALL_MARKER));
        }
        command.arg("kafka.Kafka").arg(self.properties_file());
        let process = Process::spawn(command, &self.log_file());
        *locked(&self.process) = Some(Arc::new(process));
    }

    pub fn wait_until_ready(&self) {
        self.process().wait_for_log(&self.ready_line);
    }

    /// Waits until the start of a partition, such as `orders-0`, is only in the remote store.
    #[track_caller]
    pub fn wait_for_first_segment_to_leave(&self, partition: &str) {
        let first = self.log_dirs[0].join(format!("{partition}/{:020}.log", 0));
        wait_for("the first segment to leave the disk", || !first.exists());
    }

    /// The broker's questions about the space of that log dir block, until the result is dropped.
    pub fn hang_log_dir(&self, index: usize) -> hanging::Hang {
        assert!(self.preload.is_some(), "build the cluster with hanging_disks");
        hanging::Hang::begin(self.log_dirs[index].with_added_extension("hung"))
    }

    /// Appends to its log dirs block for one second in every four, until the result is dropped.
    pub fn stall_writes(&self) -> hanging::Hang {
        assert!(self.preload.is_some(), "build the cluster with hanging_disks");
        hanging::Hang::begin(self.folder.join(STALL_MARKER))
    }

    /// Its first log dir's disk is this slow, until the result is dropped.
    pub(crate) fn limit_disk(&self, limit: Limit) -> DiskLimit {
        let disk = self.loop_disk.as_ref().expect("a cluster with a loop_disk");
        disk.limit(self.process().pid(), limit)
    }

    /// The stack of each request handler that is inside a request, by the thread's name.
    pub fn busy_handlers(&self) -> BTreeMap<String, String> {
        let process = self.process();
        let before = process.log().len();
        process.signal(Signal::QUIT);
        let dump = wait_for("a thread dump", || {
            Some(process.log().split_off(before)).filter(|dump| dump.contains("JNI global ref"))
        });
        let threads = dump.split("\n\n").filter_map(|thread| {
            let (head, stack) = thread.split_once('\n')?;
            Some((head.split('"').nth(1)?.to_owned(), stack.to_owned()))
        });
        threads
            .filter(|(name, stack)| name.contains("request-handler") && stack.contains("KafkaApis"))
            .collect()
    }

    /// A crash.
    pub fn kill(&self) {
        self.process().signal(Signal::KILL);
        self.process().wait();
    }

    /// A controlled shutdown.
    pub fn stop(&self) {
        self.process().stop();
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    pub fn freeze(&self) {
        self.process().freeze();
    }

    pub fn thaw(&self) {
        self.process().thaw();
    }

    pub fn is_running(&self) -> bool {
        locked(&self.process).as_ref().is_some_and(|process| process.exit_status().is_none())
    }

    /// The latest run, for its pid and its log.
    pub fn process(&self) -> Arc<Process> {
        locked(&self.process).clone().expect("a node that was started")
    }
}
