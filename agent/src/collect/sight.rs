//! Tells a broker that is down from one that the agent cannot see.

use super::{Found, Round};
use crate::model::Sight;

/// The agent could not load its own files, so it has learnt nothing of the broker.
pub(super) const NO_CREDENTIALS: &str = "credentials";

/// Silence on one side is blindness if the other shows that the broker is there.
pub(super) fn together(jmx: Sight, listener: Sight, running: bool) -> (Sight, Sight) {
    let listener_answers = match &listener {
        Sight::Clear => true,
        Sight::Blind { cause, .. } => cause != NO_CREDENTIALS,
        Sight::Silent { .. } => false,
    };
    let blind_if = |is_there: bool, sight: Sight, evidence: &str| match sight {
        Sight::Silent { reason } if is_there => {
            Sight::Blind { cause: "silent".into(), reason: format!("{reason} ({evidence})") }
        }
        other => other,
    };
    (
        blind_if(listener_answers, jmx, "the broker's Kafka listener answers"),
        blind_if(running, listener, "JMX says that the broker is running"),
    )
}

pub(super) fn read(round: Round, jmx: &Sight) -> Found {
    Found::from_iter([
        round.single("kafka.broker.up", f64::from(*jmx == Sight::Clear)),
        round.single("kafka.broker.reachable", f64::from(!matches!(jmx, Sight::Silent { .. }))),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_is_blindness_only_on_the_word_of_the_other_side() {
        let silent = || Sight::Silent { reason: "refused".into() };
        let blind = |cause: &str| Sight::Blind { cause: cause.into(), reason: String::new() };
        let is_blind = |sight| matches!(sight, Sight::Blind { .. });
        assert!(is_blind(together(silent(), Sight::Clear, false).0));
        assert!(is_blind(together(silent(), blind("refused"), false).0));
        assert!(!is_blind(together(silent(), blind(NO_CREDENTIALS), false).0));
        assert_eq!(together(silent(), silent(), false), (silent(), silent()));
        assert!(is_blind(together(Sight::Clear, silent(), true).1));
        assert!(!is_blind(together(Sight::Clear, silent(), false).1));
    }
}
