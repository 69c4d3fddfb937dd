//! One version's jars, and what is prepared from them once.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{JmxPort, JmxSetup, Process, Scratch, cache, free_port, java, run};

pub const KAFKA_3_6: &str = "3.6.2";
pub const KAFKA_3_9: &str = "3.9.2";
pub const KAFKA_4_1: &str = "4.1.1";
pub const KAFKA_4_4: &str = "4.4.0";
pub const VERSIONS: [&str; 4] = [KAFKA_3_6, KAFKA_3_9, KAFKA_4_1, KAFKA_4_4];

/// What a KRaft node logs once it serves.
pub(super) const STARTED: &str = "Kafka Server started";
const ARCHIVE: &str = "classes.jsa";
const POM: &str = include_str!("../../java/pom.xml");
const FAULTY_STORE: (&str, &str) =
    ("FaultyStore.java", include_str!("../../java/FaultyStore.java"));
const LOG_FORMAT: [&str; 4] = [
    "showDateTime=true",
    "dateTimeFormat=HH:mm:ss.SSS",
    "showShortLogName=true",
    "showThreadName=false",
];

#[derive(Clone)]
pub(crate) struct Release {
    pub version: String,
    jars: String,
    simulation: PathBuf,
}

impl Release {
    pub(crate) fn fetch(version: &str) -> Self {
        let folder = cache::entry(&format!("kafka-{version}"), &[POM], |folder| {
            download(version, folder);
        });
        let jars = format!("{}/*", folder.display());
        let inputs = [&*jars, java::version()];
        let simulation = cache::entry(&format!("first-start-{version}"), &inputs, |folder| {
            rehearse(&jars, folder);
        });
        Self { version: version.into(), jars, simulation }
    }

    /// A JVM with Kafka's jars, and with `sources` compiled against them.
    pub(crate) fn jvm(&self, name: &str, sources: &[(&str, &str)]) -> Command {
        let classes = java::compile(&format!("{name}-{}", self.version), &self.jars, sources);
        let (mut command, archive) = (java::jvm(512), self.simulation.join(ARCHIVE));
        command
            .args(archive.exists().then(|| format!("-XX:SharedArchiveFile={}", archive.display())));
        command.args(LOG_FORMAT.map(|setting| format!("-Dorg.slf4j.simpleLogger.{setting}")));
        command.arg("-cp").arg(format!("{}:{}", self.jars, classes.display()));
        command
    }

    pub(super) fn server_jvm(&self) -> Command {
        self.jvm("remote-store", &[FAULTY_STORE])
    }

    /// A metadata folder as Kafka's storage tool formats it.
    pub(super) fn formatted_metadata(&self) -> PathBuf {
        self.simulation.join("metadata")
    }
}

/// Formats and starts a node once. Its metadata folder spares every later node a JVM, and the
/// archive of the classes that it loaded halves the work of every later start.
fn rehearse(jars: &str, folder: &Path) {
    let (scratch, broker, controller) = (Scratch::new("first-start"), free_port(), free_port());
    let properties = format!(
        "node.id=1\n\
         process.roles=broker,controller\n\
         controller.quorum.voters=1@127.0.0.1:{controller}\n\
         controller.listener.names=CONTROLLER\n\
         listeners=PLAINTEXT://127.0.0.1:{broker},CONTROLLER://127.0.0.1:{controller}\n\
         log.dirs=metadata\n"
    );
    let properties = scratch.write("server.properties", properties);
    let jvm = || {
        let mut command = java::jvm(512);
        command.current_dir(&*scratch).args(["-cp", jars]);
        command
    };
    run(jvm()
        .args(["kafka.tools.StorageTool", "format", "--cluster-id", "bGFiLWNsdXN0ZXItMDAwMQ"])
        .arg("--config")
        .arg(&properties));
    run(Command::new("cp").arg("-R").arg(scratch.join("metadata")).arg(folder));

    // A JDK that came without an archive of its own classes cannot add one.
    if java::version().contains("sharing") {
        let mut server = jvm();
        server.arg(format!("-XX:ArchiveClassesAtExit={}", folder.join(ARCHIVE).display()));
        server
            .args(JmxPort::new(JmxSetup::default()).jvm_flags())
            .arg("kafka.Kafka")
            .arg(properties);
        let server = Process::spawn(server, &scratch.join("server.log"));
        server.wait_for_log(STARTED);
        server.stop();
    }
}

fn download(version: &str, folder: &Path) {
    // Two Mavens at once can damage their local repository.
    let _alone = cache::lock("maven");
    fs::write(folder.join("pom.xml"), POM).expect("a file in the cache");
    run(Command::new("mvn")
        .current_dir(folder)
        .args(["--quiet", "--batch-mode", "dependency:copy-dependencies"])
        .args(["-DoutputDirectory=.", "-DincludeScope=runtime"])
        // A second logging binding would compete with slf4j-simple.
        .arg("-DexcludeArtifactIds=slf4j-reload4j")
        .arg(format!("-Dkafka={version}")));
}
