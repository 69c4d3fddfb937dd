//! The JDK: the one at `JAVA_HOME`, or else the one on the `PATH`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use crate::{cache, run};

/// Most of what a test's JVM does is start, so these favour that over peak speed.
const CHEAP: [&str; 4] =
    ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms64m"];

/// `java`, with a heap of at most `megabytes`.
pub fn jvm(megabytes: u32) -> Command {
    let mut command = Command::new(program("java"));
    command.args(CHEAP).arg(format!("-Xmx{megabytes}m"));
    command
}

/// A JDK tool, such as `keytool`.
pub fn tool(name: &str) -> Command {
    let mut command = Command::new(program(name));
    command.args(CHEAP.map(|flag| format!("-J{flag}")));
    command
}

/// What `java --version` prints.
pub(crate) fn version() -> &'static str {
    static VERSION: LazyLock<String> = LazyLock::new(|| run(jvm(64).arg("--version")));
    &VERSION
}

/// The folder of classes compiled from `sources`, each a file's name and its text.
pub(crate) fn compile(name: &str, classpath: &str, sources: &[(&str, &str)]) -> PathBuf {
    let inputs: Vec<_> = sources.iter().map(|&(_, text)| text).chain([classpath]).collect();
    cache::entry(name, &inputs, |folder| {
        let mut javac = tool("javac");
        javac.current_dir(folder).args(["--release", "17", "-proc:none", "-cp", classpath]);
        for (file, text) in sources {
            fs::write(folder.join(file), text).expect("a Java source in the cache");
            javac.arg(file);
        }
        run(&mut javac);
    })
}

fn program(name: &str) -> PathBuf {
    env::var_os("JAVA_HOME").map_or(name.into(), |home| Path::new(&home).join("bin").join(name))
}
