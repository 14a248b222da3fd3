//! What a static site can do with no key: read totals, show a badge, and send a beacon.

use weir_counter::{Audience, Counter};
use weir_platform::http::{Body, Response};

use super::badge;
use crate::api::{Access, Answer, Call, for_any_site};
use crate::gateway::{limits, views};
use crate::problem::Problem;

/// Who may see an answer.
pub(super) struct Reader {
    is_public: bool,
    pub audience: Audience,
}

/// A caller with no key cannot tell a private counter from one that does not exist.
pub(super) fn find_readable(call: &Call) -> Result<(Counter, Reader), Problem> {
    let counter = call.app.counters.find(&call.name);
    let is_public = counter.as_ref().is_ok_and(|counter| counter.public);
    let access = call.require(Access::Api);
    let audience = if access.is_ok() { Audience::KeyHolder } else { Audience::Anyone };
    let reader = Reader { is_public, audience };
    if !is_public {
        access?;
    }
    Ok((counter?, reader))
}

impl Reader {
    /// Takes the response and whether it is degraded. A page's script can read a problem too.
    pub fn finish(&self, answer: Result<(Response, bool), Problem>) -> Response {
        let response = match answer {
            Ok((response, true)) => response.degraded_if(true),
            Ok((response, false)) if self.audience == Audience::KeyHolder => response,
            Ok((response, false)) => response.with("cache-control", "public, max-age=10"),
            Err(problem) => problem.into(),
        };
        if self.is_public { for_any_site(response) } else { response }
    }
}

pub(super) async fn badge(call: Call) -> Answer {
    let (counter, reader) = find_readable(&call)?;
    let draw = async {
        let query = &call.query;
        let label = query.text("label").unwrap_or(counter.name);
        if label.chars().count() > badge::MAX_LABEL_CHARS {
            let limit = format!("may have {} characters at most", badge::MAX_LABEL_CHARS);
            return Err(Problem::invalid("label", limit));
        }
        let totals = counter.totals(&call.cx, &[&query.key()?], reader.audience).await?;
        let picture = badge::svg(label, totals.values.first().copied().unwrap_or_default());
        let response = Response::text(200, "image/svg+xml", picture);
        Ok((response.with("content-security-policy", "default-src 'none'"), totals.degraded))
    };
    Ok(reader.finish(draw.await))
}

/// Counts as the gateway does. The reply does not say whether this visitor had been counted.
pub(super) async fn beacon(call: Call) -> Answer {
    let (cx, app) = (&call.cx, call.app);
    let counter = app.counters.find(&call.name).ok();
    let Some((counter, beacon)) = counter.zip(counter.and_then(|one| one.rule.beacon.as_ref()))
    else {
        return Err(Problem::new(404, "no counter of this name has a `beacon`"));
    };
    let count = async {
        let key = call.query.key()?;
        let limit = app.limits.find(&beacon.limit)?;
        Ok::<_, Problem>(match limits::admit_by_address(app, cx, &call.request, limit).await {
            Ok(headers) => {
                // The beacon comes from a page's script, so its cookies say nothing about that page.
                views::record(app, cx, &call.request, counter, key.into(), false);
                Response { headers, ..Response::new(204, Body::Empty) }
            }
            Err(refusal) => refusal,
        })
    };
    Ok(for_any_site(count.await.unwrap_or_else(Response::from)))
}
