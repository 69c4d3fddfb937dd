//! Commands to a long-lived JVM, a line each way. `Conversation.java` is the other side.

use std::{
    fmt::Display,
    io::{BufRead, BufReader, Write},
    process::{ChildStdin, Command},
    sync::{Mutex, mpsc},
    thread,
};

use crate::{PATIENCE, Process, Scratch, locked, process::tail};

pub(crate) const SOURCE: (&str, &str) =
    ("Conversation.java", include_str!("../java/Conversation.java"));

/// A verb, then `key=value` fields, with tabs between.
#[derive(Clone, Debug)]
pub(crate) struct Request(String);

impl Request {
    pub(crate) fn new(verb: &str) -> Self {
        Self(verb.into())
    }

    /// A later value for a key replaces an earlier one.
    pub(crate) fn with(self, key: &str, value: impl Display) -> Self {
        let field = format!("{key}={value}").replace('\\', r"\\");
        let field = field.replace('\t', r"\t").replace('\n', r"\n").replace('\r', r"\r");
        Self(format!("{}\t{field}", self.0))
    }
}

pub(crate) struct Conversation {
    pub process: Process,
    pipes: Mutex<(ChildStdin, mpsc::Receiver<String>)>,
    _folder: Scratch,
}

impl Conversation {
    pub(crate) fn start(name: &str, command: Command) -> Self {
        let folder = Scratch::new(name);
        let (process, input, output) = Process::spawn_piped(command, &folder.join("errors.log"));
        let (sender, replies) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(output)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self { process, pipes: Mutex::new((input, replies)), _folder: folder }
    }

    #[track_caller]
    pub(crate) fn ask(&self, request: Request) -> String {
        match self.try_ask(&request) {
            Ok(reply) => reply,
            Err(error) => panic!("{:?}: {error}\n{}", request.0, tail(&self.process.log())),
        }
    }

    pub(crate) fn try_ask(&self, request: &Request) -> Result<String, String> {
        let (input, replies) = &mut *locked(&self.pipes);
        // The tag tells this reply from the JVM's own output, and from one that came too late.
        let tag = format!("{:08x}\t", fastrand::u32(..));
        let line = format!("{tag}{}\n", request.0);
        input.write_all(line.as_bytes()).map_err(|error| format!("the JVM is gone: {error}"))?;
        loop {
            let line =
                replies.recv_timeout(PATIENCE).map_err(|error| format!("no reply: {error}"))?;
            match line.strip_prefix(&tag).and_then(|reply| reply.split_once('\t')) {
                Some(("ok", reply)) => return Ok(reply.into()),
                Some((_, error)) => return Err(error.into()),
                None => {}
            }
        }
    }
}
