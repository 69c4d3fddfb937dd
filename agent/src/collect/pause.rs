//! Keeps requests about log dirs from piling up in a broker whose disk hangs.

use std::time::Duration;

use crate::{kafka::Error, series::Timestamp};

const FIRST: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_secs(10 * 60);

/// Each request that gets no answer may have left one of the broker's handlers stuck. So the
/// pause after one doubles.
#[derive(Default)]
pub(super) struct Pause {
    unanswered: Option<(Timestamp, Duration)>,
}

impl Pause {
    pub(super) fn lasts(&self, now: Timestamp) -> bool {
        self.unanswered.is_some_and(|(at, pause)| now.since(at) < pause)
    }

    /// A request that is dropped at a deadline counts as unanswered too.
    pub(super) async fn unless_answered<T>(
        &mut self,
        now: Timestamp,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let pause = self.unanswered.map_or(FIRST, |(_, last)| (last * 2).min(LONGEST));
        self.unanswered = Some((now, pause));
        let answer = request.await;
        self.unanswered.take_if(|_| !matches!(answer, Err(Error::Unreachable { .. })));
        answer
    }
}

#[cfg(test)]
mod tests {
    use std::{
        future::{pending, ready},
        pin::pin,
        task::{Context, Waker},
    };

    use super::*;

    fn ask(pause: &mut Pause, now: Timestamp, request: impl Future<Output = Result<(), Error>>) {
        let _ =
            pin!(pause.unless_answered(now, request)).poll(&mut Context::from_waker(Waker::noop()));
    }

    #[test]
    fn an_hour_of_silence_takes_few_requests_and_any_answer_ends_the_pause() {
        let (mut pause, mut asked) = (Pause::default(), 0);
        let at = |round: u64| Timestamp::from_millis(round * 10_000);
        for now in (0..360).map(at) {
            if !pause.lasts(now) {
                ask(&mut pause, now, pending());
                asked += 1;
            }
        }
        assert_eq!(asked, 11);
        ask(&mut pause, at(400), ready(Err(Error::Failed(31))));
        assert!(!pause.lasts(at(400)));
    }
}
