//! The ZooKeeper server that comes with Kafka 3.x.

use super::Release;
use crate::{Process, Scratch, free_port};

pub(super) struct ZooKeeper {
    pub port: u16,
    pub process: Process,
    _folder: Scratch,
}

impl ZooKeeper {
    pub(super) fn start(release: &Release) -> Self {
        let (folder, port) = (Scratch::new("zookeeper"), free_port());
        let settings = format!(
            "dataDir={}\nclientPortAddress=127.0.0.1\nclientPort={port}\n\
             admin.enableServer=false\nforceSync=no\npreAllocSize=1024\n",
            folder.display(),
        );
        let mut command = release.server_jvm();
        command.arg("org.apache.zookeeper.server.ZooKeeperServerMain");
        command.arg(folder.write("zoo.cfg", settings));
        let process = Process::spawn(command, &folder.join("zookeeper.log"));
        process.wait_for_log("binding to port");
        Self { port, process, _folder: folder }
    }
}
