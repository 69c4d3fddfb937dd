pub(crate) const MAX_EXPRESSION_BYTES: usize = 8 << 10;
/// The words and operators of an expression, outside its selectors.
pub(crate) const MAX_TOKENS: usize = 1_000;
pub(crate) const MAX_DEPTH: usize = 64;
/// This many compile within the default `max_fuel`, even from the largest files.
pub(crate) const MAX_RULES: usize = 300;
/// With the refusals, this stays within what the host keeps for a policy.
pub(crate) const MAX_PROGRAM_BYTES: usize = 600 << 10;

/// Why a rule cannot be evaluated. Each message completes "NAME is refused:".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Malformed(String),
    #[error("its expression is not valid PromQL: {0}")]
    Syntax(String),
    #[error("its expression has more than {} KiB, or {MAX_TOKENS} words and operators; split it", MAX_EXPRESSION_BYTES >> 10)]
    TooLarge,
    #[error(
        "its expression, with the recording rules that it uses, is nested more than {MAX_DEPTH} deep; split it"
    )]
    TooDeep,
    #[error("all rules together are larger than {} KiB; shorten their annotations", MAX_PROGRAM_BYTES >> 10)]
    NoRoom,
    #[error("{0:?} is not a time of up to 7d; write it as in 5m or 1h30m")]
    Time(String),
    #[error("{0} is not supported here; keep this rule in Prometheus")]
    Unsupported(String),
    #[error("{0} needs a fixed number here")]
    NotConstant(&'static str),
    #[error("a quantile must be from 0 to 1")]
    Quantile,
    #[error("{0:?} is not a pattern that is supported here: {1}")]
    Pattern(String, String),
    /// It has the name, and the host's message.
    #[error("{1}")]
    UnknownSeries(String, String),
    #[error(
        "it selects by the label {key}, which {series} does not have on this node; if Prometheus adds that label, set policy.rules.settings.labels.{key}"
    )]
    UnknownLabel { series: String, key: String },
    #[error(
        "its matcher for {key} can never match, since that label is {value} here; to give it another value, set policy.rules.settings.labels.{key}"
    )]
    OtherValue { key: String, value: &'static str },
    #[error(
        "its label {0} has the value in it, so each round would begin a new alert; use an annotation"
    )]
    ValueInLabel(String),
    #[error(
        "its expression gives no series, so it cannot be an alert; compare a series with a number"
    )]
    NotAVector,
}
