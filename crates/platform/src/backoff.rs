//! Waiting by asking again, with pauses that grow.

use std::ops::RangeInclusive;

use crate::Context;
use crate::time::Millis;

pub struct Backoff {
    deadline: Millis,
    pause: Millis,
    pauses: RangeInclusive<Millis>,
}

impl Backoff {
    /// Tries go on for `wait` from now. Pauses grow from the start of `pauses` to its end, and
    /// further only if the invocation's calls would otherwise run out before the deadline.
    pub fn new(cx: &Context, wait: Millis, pauses: RangeInclusive<Millis>) -> Self {
        Self { deadline: cx.now() + wait, pause: *pauses.start(), pauses }
    }

    /// How long to pause before the next try. `None` if there is to be none.
    pub fn next_pause(&mut self, cx: &Context) -> Option<Millis> {
        let time_left = self.deadline.saturating_sub(cx.now());
        let tries_left = u64::from(cx.calls_left());
        if time_left == 0 || tries_left == 0 {
            return None;
        }
        let pause = self.pause.min((time_left / tries_left).max(*self.pauses.end()));
        self.pause = (pause * 3).div_ceil(2);
        // Jitter keeps waiters that arrived together from asking together.
        let pause = pause + cx.random() % (pause / 4 + 1);
        Some(if tries_left == 1 { time_left } else { pause.min(time_left) })
    }

    /// Sleeps until the next try, or says that there is to be none.
    pub async fn again(&mut self, cx: &Context) -> bool {
        let Some(pause) = self.next_pause(cx) else { return false };
        cx.sleep(pause).await;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::World;

    #[test]
    fn tries_last_until_the_deadline_within_the_budget() {
        for (wait, most_tries) in [(0, 0), (100, 4), (60_000, 46)] {
            let world = World::new();
            let (cx, mut tries) = (world.context(), 0);
            let mut backoff = Backoff::new(&cx, wait, 20..=500);
            while let Some(pause) = backoff.next_pause(&cx) {
                world.advance(pause);
                cx.spend_subrequest().unwrap();
                tries += 1;
            }
            assert_eq!(cx.now(), wait);
            assert!(tries <= most_tries, "{tries} tries in {wait} ms");
        }
    }
}
