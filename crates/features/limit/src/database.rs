//! `on_outage = "database"`: counts in D1, exactly over all isolates.
//!
//! An isolate reads the keys' usage, decides with `usage`, and writes the result unless another
//! isolate wrote first. If one did, it decides again. A refusal writes nothing.

use std::collections::BTreeMap;
use std::rc::Rc;

use weir_platform::batcher::Batcher;
use weir_platform::sql::SqlError;
use weir_platform::time::{Millis, SECOND};
use weir_platform::{Context, json};

use crate::Limits;
use crate::store::sql::{self, StoredUsage, UsageChange};
use crate::store::{Action, Standing};
use crate::usage::{self, Account, Limited, Usage};

/// Each lost race is a write by another isolate, so this is more than a limit of 20 can lose.
const MAX_TRIES: usize = 32;
/// Left for the rest of the request that leads a batch.
const SPARE_QUERIES: u32 = 4;
const TIMEOUT: Millis = 10 * SECOND;

type Operation = (Action, Vec<Limited>);
type Outcome = Result<Vec<Standing>, SqlError>;
pub(crate) type Operations = Rc<Batcher<Operation, Outcome>>;

impl Limits {
    /// Fails if D1 is down, or if the day's rows are spent and the action would write one.
    pub(crate) async fn apply_in_database(
        &'static self,
        cx: &Context,
        action: Action,
        limited: Vec<Limited>,
    ) -> Outcome {
        let work = move |cx: Context, operations: Vec<Operation>| {
            Box::pin(async move {
                let outcomes = self.run_batch(&cx, &operations).await;
                outcomes.unwrap_or_else(|error| vec![Err(error); operations.len()])
            }) as _
        };
        let bytes = 1000 * limited.len();
        let outcome =
            self.outage.database.join(cx, ((action, limited), bytes), TIMEOUT, work).await;
        outcome.unwrap_or_else(|| Err(SqlError("no answer in time".into())))
    }

    async fn run_batch(
        &self,
        cx: &Context,
        operations: &[Operation],
    ) -> Result<Vec<Outcome>, SqlError> {
        let checks = operations.iter().flat_map(|(_, limited)| limited);
        let ids: Vec<&str> = checks.map(|one| &*one.check.id).collect();
        let (_, mut stored) = self.ask_d1(cx, sql::swap_usage(cx, &[], &ids)).await?;
        for _ in (0..MAX_TRIES).take_while(|_| cx.can_afford(SPARE_QUERIES)) {
            let (outcomes, changes) = decide(operations, &stored, cx.now());
            if changes.is_empty() {
                return Ok(outcomes);
            }
            match self.ask_d1(cx, sql::swap_usage(cx, &changes, &ids)).await? {
                (true, _) => return Ok(outcomes),
                (false, newer) => stored = newer,
            }
        }
        Err(SqlError("too many isolates are changing one key".into()))
    }
}

fn decide<'a>(
    operations: &'a [Operation],
    stored: &'a StoredUsage,
    now: Millis,
) -> (Vec<Outcome>, Vec<UsageChange<'a>>) {
    let before =
        |id: &str| stored.rows.iter().find(|row| row.id == id).map_or("", |row| &row.usage);
    let mut changed = BTreeMap::<&str, (Usage, Millis)>::new();
    let mut decide_one = |(action, limited): &'a Operation| {
        let open = |one: &'a Limited| {
            let usage = match changed.get(&*one.check.id) {
                Some((usage, _)) => usage.clone(),
                None => serde_json::from_str(before(&one.check.id)).unwrap_or_default(),
            };
            Account::new(one, usage)
        };
        let mut accounts: Vec<_> = limited.iter().map(open).collect();
        let standings = usage::apply(action, &mut accounts, now);
        for account in accounts.into_iter().filter(|account| account.is_changed) {
            if !stored.may_write {
                return Err(SqlError("the rows that limits may write are spent for now".into()));
            }
            let expires_at = account.expires_at(now);
            changed.insert(&account.check.id, (account.usage, expires_at));
        }
        Ok(standings)
    };
    let outcomes = operations.iter().map(&mut decide_one).collect();
    let to_change = |(id, (usage, expires_at))| UsageChange {
        id,
        before: before(id),
        after: json::to_string(&usage),
        expires_at,
    };
    (outcomes, changed.into_iter().map(to_change).collect())
}
