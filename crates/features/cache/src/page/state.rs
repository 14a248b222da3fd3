//! The page cache's decisions, as pure functions. docs/architecture.md has their chart.
//!
//! A request gathers its [`Facts`], takes the [`Step`] that [`decide`] gives, and starts over,
//! until a step answers it.

use crate::store::State;

/// How many reads, and how many fills, a request waits for before it calls the origin by itself.
const MAX_READS: u32 = 5;
pub const MAX_FILLS: u32 = 3;

/// What memory has for a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cached {
    #[default]
    Missing,
    /// A page that this caller may not share.
    NotForCaller,
    /// A page that may have been purged, for all that this isolate knows.
    Unvouched,
    Fresh,
    /// Within its `stale-while-revalidate`.
    Stale,
    /// Good only for a revalidation, or as a stale fallback.
    Expired,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Redis {
    #[default]
    Up,
    /// It has failed other requests, but this one has not tried it.
    CircuitOpen,
    /// It has failed this request.
    Down,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    pub cached: Cached,
    pub redis: Redis,
    /// What Redis said of this page, if the last step was a read.
    pub last_read: Option<State>,
    pub has_lease: bool,
    /// The origin's answer to this request could serve others.
    pub can_fill: bool,
    /// Hit-for-pass: waiting for another request's fill would not bring this page.
    pub is_passed: bool,
    /// This isolate is filling the page, and no purge has come since that began.
    pub is_being_filled: bool,
    pub has_stale_fallback: bool,
    /// `on_outage = "degrade"`.
    pub degrades: bool,
    /// The isolate is making all the origin calls that `outage_fills` allows.
    pub is_origin_busy: bool,
    /// How many reads and fills this request has waited for.
    pub reads: u32,
    pub fills: u32,
}

/// A request's part in a fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Has the lease, and calls the origin for every isolate.
    Leader,
    /// Asks Redis until it has the page or the lease. `is_busy` if another has the lease now.
    Waiter { is_busy: bool },
    /// Calls the origin for this isolate, since Redis is down or the lease's holder is slow.
    WithoutLease,
    /// Calls the origin for itself, and nobody waits for it.
    Uncached,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Serve the cached page.
    Hit,
    /// Serve it, and refresh it in the background unless that is needless.
    HitStale(Option<Role>),
    /// Serve an expired or unvouched copy while Redis is down, to spare the origin.
    StaleFallback,
    /// Answer with the cache's `fallback`, or a 503.
    Degrade,
    /// Send the request to the origin as it came, and store nothing.
    Bypass,
    /// Ask Redis for the page or a lease.
    Read,
    Fill(Role),
}

pub fn decide(facts: Facts) -> Step {
    let Facts { cached, redis, degrades, .. } = facts;
    let is_down = redis == Redis::Down;
    match cached {
        Cached::Fresh => Step::Hit,
        Cached::Stale => Step::HitStale(refresher(facts)),
        _ if is_down && facts.has_stale_fallback && (degrades || facts.is_origin_busy) => {
            Step::StaleFallback
        }
        _ if is_down && degrades => Step::Degrade,
        // Whether the origin is to be spared depends on whether Redis is still down.
        Cached::NotForCaller if degrades && redis == Redis::CircuitOpen && facts.reads == 0 => {
            Step::Read
        }
        Cached::NotForCaller => Step::Bypass,
        _ if facts.has_lease => Step::Fill(Role::Leader),
        _ => match role_without_lease(facts) {
            None if facts.reads < MAX_READS => Step::Read,
            Some(role) if facts.fills < MAX_FILLS => Step::Fill(role),
            _ => Step::Fill(Role::Uncached),
        },
    }
}

/// `None` if Redis has to be asked first.
fn role_without_lease(facts: Facts) -> Option<Role> {
    let gains_by_waiting = facts.can_fill && !facts.is_passed;
    if facts.redis == Redis::Down {
        return Some(if gains_by_waiting { Role::WithoutLease } else { Role::Uncached });
    }
    match facts.last_read {
        // A read that was sent before this request came may not vouch for the page.
        _ if facts.cached == Cached::Unvouched => None,
        None if facts.redis == Redis::CircuitOpen => None,
        _ if facts.is_passed => Some(Role::Uncached),
        Some(State::Leased | State::Busy) => Some(Role::Waiter { is_busy: true }),
        // The read was made by a request that its limits refused, so it took no lease.
        Some(State::Open) if facts.can_fill => Some(Role::Waiter { is_busy: false }),
        Some(State::Open | State::Pass) => Some(Role::Uncached),
        _ if facts.is_being_filled && facts.can_fill => Some(Role::Waiter { is_busy: false }),
        Some(State::Fresh) | None => None,
    }
}

fn refresher(facts: Facts) -> Option<Role> {
    match facts.redis {
        _ if facts.has_lease => Some(Role::Leader),
        _ if !facts.can_fill || facts.is_being_filled || facts.is_passed => None,
        Redis::Down => (!facts.degrades).then_some(Role::WithoutLease),
        _ => Some(Role::Waiter {
            is_busy: matches!(facts.last_read, Some(State::Busy | State::Leased)),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn miss() -> Facts {
        Facts { can_fill: true, ..Facts::default() }
    }

    fn after_read(state: State) -> Facts {
        Facts { last_read: Some(state), reads: 1, ..miss() }
    }

    #[test]
    fn a_miss_reads_and_then_leads_or_waits() {
        assert_eq!(decide(miss()), Step::Read);
        let leased = after_read(State::Leased);
        assert_eq!(decide(Facts { has_lease: true, ..leased }), Step::Fill(Role::Leader));
        assert_eq!(decide(leased), Step::Fill(Role::Waiter { is_busy: true }));
        assert_eq!(decide(after_read(State::Open)), Step::Fill(Role::Waiter { is_busy: false }));
        let joins = Facts { is_being_filled: true, ..miss() };
        assert_eq!(decide(joins), Step::Fill(Role::Waiter { is_busy: false }));
    }

    #[test]
    fn a_request_that_gains_nothing_by_waiting_calls_the_origin_itself() {
        for facts in [
            Facts { is_passed: true, ..miss() },
            after_read(State::Pass),
            Facts { can_fill: false, ..after_read(State::Open) },
            Facts { fills: MAX_FILLS, ..after_read(State::Busy) },
            Facts { reads: MAX_READS, ..after_read(State::Fresh) },
        ] {
            assert_eq!(decide(facts), Step::Fill(Role::Uncached), "{facts:?}");
        }
    }

    #[test]
    fn a_page_that_may_be_purged_is_checked_before_anything_else() {
        let facts = Facts { cached: Cached::Unvouched, is_passed: true, ..after_read(State::Busy) };
        assert_eq!(decide(facts), Step::Read);
    }

    #[test]
    fn a_stale_page_is_served_and_refreshed_once() {
        let stale = Facts { cached: Cached::Stale, ..miss() };
        assert_eq!(decide(stale), Step::HitStale(Some(Role::Waiter { is_busy: false })));
        assert_eq!(decide(Facts { is_being_filled: true, ..stale }), Step::HitStale(None));
        let spared = Facts { redis: Redis::Down, degrades: true, ..stale };
        assert_eq!(decide(spared), Step::HitStale(None));
    }

    #[test]
    fn an_outage_follows_the_policy() {
        let down = Facts { redis: Redis::Down, cached: Cached::Unvouched, ..miss() };
        let with_copy = Facts { has_stale_fallback: true, ..down };
        assert_eq!(decide(with_copy), Step::Fill(Role::WithoutLease));
        assert_eq!(decide(Facts { is_origin_busy: true, ..with_copy }), Step::StaleFallback);
        assert_eq!(decide(Facts { degrades: true, ..with_copy }), Step::StaleFallback);
        assert_eq!(decide(Facts { degrades: true, ..down }), Step::Degrade);
        assert_eq!(decide(Facts { cached: Cached::NotForCaller, ..down }), Step::Bypass);
    }
}
