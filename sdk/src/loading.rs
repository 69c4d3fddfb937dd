/// What a policy may ask while it is loaded. See [`Policy::prepare`](crate::Policy::prepare).
///
/// [`testing::Files`](crate::testing::Files) stands in for the agent in a test.
pub trait Loading {
    /// Returns the files that the operator lists in `settings.files`, which must be a field of the
    /// policy. The policy is loaded again when one of them changes.
    fn files(&self) -> Vec<File>;

    /// Returns the series that have this name in Prometheus: the agent's own first, and then
    /// jmx_exporter's. The error says that there is none, and may suggest a similar name.
    fn prometheus_series(&self, name: &str) -> Result<Vec<Series>, String>;

    /// Returns what this plugin prepared when it was last loaded. It is empty at the first load.
    fn previous(&self) -> Vec<u8>;

    /// Shows the operator a warning for as long as the policy stays loaded.
    fn warn(&self, text: &str);
}

/// A file that the operator has listed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct File {
    /// Its full path.
    pub path: String,
    /// Its text, or why it cannot be read.
    pub text: Result<String, String>,
}

/// A series that a policy may declare.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Series {
    /// The name under which to declare and query it.
    pub name: String,
    /// The keys that its labels may have, if they are known.
    pub labels: Option<Vec<String>>,
}
