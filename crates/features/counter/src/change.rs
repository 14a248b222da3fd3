//! Sets and erases totals. Each change comes after every earlier add and before every later one.

use std::collections::BTreeMap;

use weir_platform::Context;
use weir_redis::{Outage, RedisError, StoreError};

use crate::fold::PAGE_ENTRIES;
use crate::pending::{self, Pending};
use crate::store::apply::{self, Transaction};
use crate::store::buffer::{Step, Stepped};
use crate::{Counter, Counters, KeyTotal};

impl Counters {
    async fn start_change(
        &'static self,
        cx: &Context,
        step: Step<'_>,
    ) -> Result<Stepped, StoreError> {
        self.send_views_now(cx).await;
        if !self.send_outbox(&cx.leaving(cx.calls_left() / 2)).await? {
            return Err(RedisError::NotRun(Outage::OverBudget).into());
        }
        let page = self.read_log(cx, None, PAGE_ENTRIES).await?;
        let stepped = self.fold(cx, page, Step { is_change: true, ..step }).await?.check_saved()?;
        self.finish_released_change(cx, &stepped).await?;
        Ok(stepped)
    }

    /// The first release could acknowledge a change and leave it in Redis for the next flush.
    pub(crate) async fn finish_released_change(
        &self,
        cx: &Context,
        stepped: &Stepped,
    ) -> Result<(), StoreError> {
        // Before the version of any value, so that nothing later is undone.
        const VERSION: &str = "0";
        if !stepped.has_released_change {
            return Ok(());
        }
        let (change, rows) = self.read_released_change(cx).await?;
        let (life, mut lines) = (stepped.life(), rows.split('\n'));
        let (mut sealed, mut totals) = (Vec::new(), Vec::new());
        for total in change.split_whitespace() {
            let Some((field, value)) = lines.next().zip(lines.next()) else { break };
            let pending = Pending::parse(value, &life).unwrap_or_default();
            sealed.push((field, Pending { version: VERSION.into(), ..pending }));
            totals.extend(
                total.parse().ok().or((total == "erase").then_some(0)).map(|total| (field, total)),
            );
        }
        let mut transaction = Transaction::apply(&sealed, apply::LATEST, cx.now());
        transaction.set_totals(&totals, VERSION, cx.now());
        if let Some((field, _)) = totals.first().filter(|_| change == "erase") {
            transaction.erase_history(field);
        }
        transaction.run(cx).await?;
        Ok(self.forget_released_change(cx).await?)
    }
}

impl Counter {
    /// Replaces totals. Their series stay as they are. Of two totals for one key, the last holds.
    /// Without `private`, a key stays as it is, and a new one is public.
    pub async fn set_totals(self, cx: &Context, totals: &[KeyTotal]) -> Result<(), StoreError> {
        let by_field: BTreeMap<String, &KeyTotal> =
            totals.iter().map(|item| (pending::field(self.name, &item.key), item)).collect();
        let fields: Vec<String> = by_field.keys().cloned().collect();
        let stepped =
            self.shared.start_change(cx, Step { wanted: &fields, ..Step::default() }).await?;
        let life = stepped.life();
        let earlier_adds: Vec<_> = (fields.iter().zip(&stepped.values))
            .filter_map(|(field, value)| {
                Some((&**field, Pending::parse(value.as_deref()?, &life)?))
            })
            .collect();
        let totals: Vec<_> = by_field.iter().map(|(field, item)| (&**field, item.total)).collect();
        let mut transaction = Transaction::apply(&earlier_adds, apply::LATEST, cx.now());
        transaction.set_totals(&totals, apply::LATEST, cx.now());
        for is_private in [false, true] {
            let marked = by_field.iter().filter(|(_, item)| item.private == Some(is_private));
            transaction.set_private(marked.map(|(field, _)| &**field), is_private);
        }
        transaction.run(cx).await?;
        Ok(())
    }

    /// Removes a key's total, series and uniques.
    pub async fn erase(self, cx: &Context, key: &str) -> Result<(), StoreError> {
        let field = pending::field(self.name, key);
        let step = Step { erase: std::slice::from_ref(&field), ..Step::default() };
        let stepped = self.shared.start_change(cx, step).await?;
        Transaction::erase(&field, &stepped.life().qualify(&stepped.version)).run(cx).await?;
        Ok(self.erase_released_uniques(cx, key).await?)
    }
}
