//! A bare JVM with real JMX, for what a broker cannot be made to show.

use crate::{
    JmxPort, JmxSetup, Process,
    conversation::{self, Conversation, Request},
    java,
};

const SOURCE: (&str, &str) = ("StandIn.java", include_str!("../java/StandIn.java"));

/// What an attribute's getter does.
#[derive(Clone, Copy, Debug)]
pub enum Attribute<'a> {
    Int(i32),
    Long(i64),
    Double(f64),
    Bool(bool),
    Text(&'a str),
    Null,
    Composite(&'a [(&'a str, i64)]),
    Throws,
    /// Until [`StandIn::release`]; it then returns 0.
    Blocks,
    /// The JVM hangs up in the middle of its reply.
    Unserializable,
    /// A value that only its own class can parse.
    Externalizable,
}

impl Attribute<'_> {
    fn describe(self) -> String {
        match self {
            Self::Int(number) => format!("int:{number}"),
            Self::Long(number) => format!("long:{number}"),
            Self::Double(number) => format!("double:{}", number.to_bits()),
            Self::Bool(flag) => format!("bool:{flag}"),
            Self::Text(text) => format!("text:{text}"),
            Self::Null => "null:".into(),
            Self::Composite(members) => {
                let members: Vec<_> = members.iter().map(|(key, n)| format!("{key}={n}")).collect();
                format!("composite:{}", members.join(","))
            }
            Self::Throws => "throws:".into(),
            Self::Blocks => "blocks:".into(),
            Self::Unserializable => "unserializable:".into(),
            Self::Externalizable => "externalizable:".into(),
        }
    }
}

/// To restart one, drop it and start another [`StandIn::on`] a clone of its port.
pub struct StandIn {
    pub jmx: JmxPort,
    jvm: Conversation,
}

impl StandIn {
    pub fn start(setup: JmxSetup) -> Self {
        Self::on(JmxPort::new(setup), &[])
    }

    /// `jvm_flags` override those of the port's set-up.
    pub fn on(jmx: JmxPort, jvm_flags: &[&str]) -> Self {
        let classes = java::compile("stand-in", ".", &[SOURCE, conversation::SOURCE]);
        let mut command = java::jvm(256);
        command.args(jmx.jvm_flags()).args(jvm_flags).arg("-cp").arg(classes).arg("StandIn");
        let stand_in = Self { jmx, jvm: Conversation::start("stand-in", command) };
        // JMX is up before `main` runs, so any answer means that it is ready.
        stand_in.threads();
        stand_in
    }

    /// Sets attributes of `bean`, and registers it if it is new.
    pub fn set(&self, bean: &str, attributes: &[(&str, Attribute)]) {
        self.jvm.ask(describe(Request::new("set"), bean, attributes));
    }

    /// The same for `count` beans, with `{}` in the name standing for 0, 1, 2 and so on.
    pub fn set_many(&self, count: usize, bean: &str, attributes: &[(&str, Attribute)]) {
        self.jvm.ask(describe(Request::new("set-many").with("count", count), bean, attributes));
    }

    /// Takes a name or a pattern.
    pub fn unregister(&self, pattern: &str) {
        self.jvm.ask(Request::new("unregister").with("pattern", pattern));
    }

    /// Lets the getters that are blocked now return.
    pub fn release(&self) {
        self.jvm.ask(Request::new("release"));
    }

    /// How many calls are inside a blocking getter.
    pub fn blocked(&self) -> usize {
        self.count(Request::new("blocked"))
    }

    /// How often any attribute of `bean` was asked for.
    pub fn reads(&self, bean: &str) -> usize {
        self.count(Request::new("reads").with("bean", bean))
    }

    pub fn threads(&self) -> usize {
        self.count(Request::new("threads"))
    }

    pub fn process(&self) -> &Process {
        &self.jvm.process
    }

    fn count(&self, request: Request) -> usize {
        self.jvm.ask(request).parse().expect("a count")
    }
}

fn describe(request: Request, bean: &str, attributes: &[(&str, Attribute)]) -> Request {
    attributes.iter().fold(request.with("bean", bean), |request, (name, attribute)| {
        request.with(&format!("attribute.{name}"), attribute.describe())
    })
}
