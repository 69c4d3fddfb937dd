use std::time::Duration;

use crate::{ActionKind, Bean, Judged, Policy, Round, Severity, minutes, seconds};

/// What a policy declares. The host refuses a query, value or wish that is not declared here.
///
/// ```
/// # use brokerguard_sdk::prelude::*;
/// # #[derive(Default, serde::Serialize, serde::Deserialize)]
/// # struct Lag;
/// # impl Lag { fn growing(&self, _: &Round) -> Judged { Ok(()) } }
/// impl Policy for Lag {
///     fn describe(&self, policy: &mut Manifest<Self>) {
///         policy.reads(["kafka.consumer_group.lag_sum"]);
///         policy.emits("acme.lag.growing").labels(["topic"]).help("1 while lag grows");
///         policy.may(ActionKind::RunHook);
///         policy
///             .rule("growing", Self::growing)
///             .summary("A group falls further and further behind")
///             .window(minutes(15))
///             .for_application_team();
///     }
/// }
/// # brokerguard_sdk::testing::Bench::new(Lag).step();
/// ```
pub struct Manifest<P> {
    /// Each input has the length of its history. `None` means the longest window.
    pub(crate) inputs: Vec<(String, Option<Duration>)>,
    /// These inputs keep every point for this long.
    pub(crate) detailed_inputs: Vec<(String, Duration)>,
    pub(crate) beans: Vec<Bean>,
    pub(crate) topic_keys: Vec<String>,
    pub(crate) broker_keys: Vec<String>,
    pub(crate) outputs: Vec<Output>,
    pub(crate) actions: Vec<ActionKind>,
    pub(crate) rules: Vec<(Rule, Judge<P>)>,
}

type Judge<P> = fn(&P, &Round) -> Judged;

impl<P: Policy> Manifest<P> {
    pub(crate) fn of(policy: &P) -> Self {
        let mut manifest = Self {
            inputs: vec![],
            detailed_inputs: vec![],
            beans: vec![],
            topic_keys: vec![],
            broker_keys: vec![],
            outputs: vec![],
            actions: vec![],
            rules: vec![],
        };
        policy.describe(&mut manifest);
        manifest
    }

    /// Declares series that are queried over a rule's window.
    pub fn reads(&mut self, names: impl IntoIterator<Item = impl Into<String>>) {
        self.inputs.extend(names.into_iter().map(|name| (name.into(), None)));
    }

    /// Declares series that are queried only for their latest value. The agent keeps no history.
    pub fn reads_latest(&mut self, names: impl IntoIterator<Item = impl Into<String>>) {
        self.reads_over(Duration::ZERO, names);
    }

    /// Declares series that need this much history, for [`Query::over`](crate::Query::over).
    pub fn reads_over(
        &mut self,
        history: Duration,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) {
        self.inputs.extend(names.into_iter().map(|name| (name.into(), Some(history))));
    }

    /// Declares a series for [`Query::reduce_points`](crate::Query::reduce_points). The agent keeps
    /// all its points for this long, up to 750,000. Of other series it thins the older points.
    pub fn reads_every_point(&mut self, history: Duration, name: &str) {
        self.detailed_inputs.push((name.into(), history));
    }

    /// Declares a series that the agent reads from the beans that match `pattern`. It is a gauge by
    /// default. Query it like any other series.
    pub fn bean(&mut self, series: &str, pattern: &str, attribute: &str) -> &mut Bean {
        let (series, pattern, attribute) = (series.into(), pattern.into(), attribute.into());
        self.beans.push_mut(Bean { series, pattern, attribute, kind: "gauge", ..Bean::default() })
    }

    /// Declares settings for [`Round::topic_setting`] that the agent does not collect anyway.
    pub fn reads_topic_settings<'k>(&mut self, keys: impl IntoIterator<Item = &'k str>) {
        self.topic_keys.extend(keys.into_iter().map(String::from));
    }

    /// Declares settings for [`Round::broker_setting`]. A key that may hold a secret is refused.
    pub fn reads_broker_settings<'k>(&mut self, keys: impl IntoIterator<Item = &'k str>) {
        self.broker_keys.extend(keys.into_iter().map(String::from));
    }

    /// Declares a series for [`Round::emit`]. By default it is a gauge with no labels.
    pub fn emits(&mut self, name: &str) -> &mut Output {
        self.outputs.push_mut(Output { name: name.into(), kind: "gauge", ..Output::default() })
    }

    /// Declares a kind of action that the policy may wish for.
    pub fn may(&mut self, kind: ActionKind) {
        self.actions.push(kind);
    }

    /// Declares a rule and its function. Rules run in the order declared. By default a rule is a
    /// warning for the platform team, with a window of 5 minutes and a hold of 30 seconds.
    pub fn rule(&mut self, name: &str, judge: fn(&P, &Round) -> Judged) -> &mut Rule {
        let rule = Rule {
            name: name.into(),
            summary: String::new(),
            severity: Severity::Warning,
            window: minutes(5),
            hold: seconds(30),
            keep_firing: None,
            owner: "platform",
            muting: "agent",
            runbook: String::new(),
        };
        &mut self.rules.push_mut((rule, judge)).0
    }
}

/// A rule's defaults, which the operator may tune.
#[derive(Clone, Debug)]
#[cfg_attr(not(target_arch = "wasm32"), allow(dead_code))]
pub struct Rule {
    pub(crate) name: String,
    pub(crate) summary: String,
    pub(crate) severity: Severity,
    pub(crate) window: Duration,
    pub(crate) hold: Duration,
    pub(crate) keep_firing: Option<Duration>,
    pub(crate) owner: &'static str,
    pub(crate) muting: &'static str,
    pub(crate) runbook: String,
}

impl Rule {
    /// Says in one line what the rule looks for.
    pub fn summary(&mut self, summary: impl Into<String>) -> &mut Self {
        self.summary = summary.into();
        self
    }

    /// Sets the severity of the findings that do not set their own.
    pub fn severity(&mut self, severity: Severity) -> &mut Self {
        self.severity = severity;
        self
    }

    /// Sets how much history the rule looks at.
    pub fn window(&mut self, window: Duration) -> &mut Self {
        self.window = window;
        self
    }

    /// Sets how long a finding must last before it fires, and be gone before it resolves.
    pub fn hold(&mut self, hold: Duration) -> &mut Self {
        self.hold = hold;
        self
    }

    /// Sets how long a finding must be gone before it resolves, in place of the hold.
    pub fn keep_firing(&mut self, time: Duration) -> &mut Self {
        self.keep_firing = Some(time);
        self
    }

    /// Sends its findings to the team that owns their `topic` or `group`.
    pub fn for_application_team(&mut self) -> &mut Self {
        self.owner = "application";
        self
    }

    /// Declares that its findings mean only that one broker is away, the one in their `broker`
    /// label. All agents' findings make one page, which that broker's maintenance mutes.
    pub fn caused_by_absence(&mut self) -> &mut Self {
        self.muting = "fleet";
        self
    }

    /// Notifies about its findings even while their own broker is under maintenance.
    pub fn never_muted(&mut self) -> &mut Self {
        self.muting = "never";
        self
    }

    /// Links to the page that says what to do about its findings.
    pub fn runbook(&mut self, link: impl Into<String>) -> &mut Self {
        self.runbook = link.into();
        self
    }
}

/// A series that a policy emits. It is exported like the agent's own.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(target_arch = "wasm32"), allow(dead_code))]
pub struct Output {
    pub(crate) name: String,
    pub(crate) kind: &'static str,
    pub(crate) unit: String,
    pub(crate) help: String,
    pub(crate) labels: Vec<String>,
}

impl Output {
    /// Declares the label keys that its values may have.
    pub fn labels<'k>(&mut self, keys: impl IntoIterator<Item = &'k str>) -> &mut Self {
        self.labels.extend(keys.into_iter().map(String::from));
        self
    }

    /// Sets the unit, in UCUM notation such as `By` or `s`.
    pub fn unit(&mut self, unit: &str) -> &mut Self {
        self.unit = unit.into();
        self
    }

    /// Says in one line what the series means.
    pub fn help(&mut self, help: &str) -> &mut Self {
        self.help = help.into();
        self
    }

    /// Declares that its values may be summed across labels.
    pub fn level(&mut self) -> &mut Self {
        self.kind = "level";
        self
    }

    /// Makes it a counter. Each emitted value is then added to the total.
    pub fn counter(&mut self) -> &mut Self {
        self.kind = "counter";
        self
    }
}
