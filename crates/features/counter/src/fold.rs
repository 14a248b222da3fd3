//! Folds the log into the buffer, so that a read or a change sees every add.

use futures_util::future::join;
use weir_platform::Context;
use weir_redis::{Outage, RedisError};

use crate::Counters;
use crate::pending::Life;
use crate::store::buffer::{Step, Stepped};
use crate::store::log::Page;

/// Log entries that a read asks for at a time.
pub const PAGE_ENTRIES: usize = 200;

impl Counters {
    /// The values of `fields` once the log is folded. When it already is, this takes one trip.
    pub(crate) async fn read_buffer(
        &'static self,
        cx: &Context,
        fields: &[String],
    ) -> Result<(Life, Vec<Option<String>>), RedisError> {
        // The log goes first, so that an entry which has left it is found in the buffer.
        let (page, buffer) =
            join(self.read_log(cx, None, PAGE_ENTRIES), self.peek(cx, fields)).await;
        let (page, buffer) = (page?, buffer?);
        if page.is_last && buffer.is_whole && !page.has_calls_after(&buffer.folded) {
            return Ok((buffer.life, buffer.values));
        }
        let stepped = self.fold(cx, page, Step { wanted: fields, ..Step::default() }).await?;
        Ok((stepped.life(), stepped.values))
    }

    /// Folds `page` and all that follows it. `last_step` goes along with the last page.
    pub(crate) async fn fold(
        &'static self,
        cx: &Context,
        mut page: Page,
        last_step: Step<'_>,
    ) -> Result<Stepped, RedisError> {
        while !page.is_last {
            if !cx.can_afford(4) {
                return Err(RedisError::NotRun(Outage::OverBudget));
            }
            self.step(cx, Step { log: Some(&page), ..Step::default() }).await?.check_saved()?;
            page = self.read_log(cx, page.last, PAGE_ENTRIES).await?;
        }
        self.step(cx, Step { log: Some(&page), ..last_step }).await
    }
}
