//! Who is calling: the keys under which a route's limits know a request.
//!
//! These are also the keys that the API takes, to look a client up, reset it or give it a plan.

use std::collections::BTreeSet;
use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use weir_limit::config::{LimitRule, Plan};
use weir_platform::config::Named;
use weir_platform::http::{self, Request};
use weir_platform::{Context, address};

use super::body_field::{SmallBody, Unreadable};
use super::jwt::Claims;
use super::pattern::to_lower_case;
use super::route::{Matched, Matches};
use super::route_limit::{By, RouteLimit};
use crate::app::App;
use crate::problem::Problem;

/// A request that gives a field several values pays under each, since the origin may take any.
const MAX_VALUES: usize = 4;
/// The starts of the keys that Weir makes itself.
const OWN_PREFIXES: [&str; 3] = ["route:", "sent:", "preflight:"];

pub struct Caller<'a> {
    request: &'a Request,
    pub address: Option<IpAddr>,
    claims: Option<Claims>,
    body: Option<Result<SmallBody, Unreadable>>,
}

impl<'a> Caller<'a> {
    /// Verifies the token and reads the body only if a limit asks for them.
    pub async fn of(app: &App, cx: &Context, request: &'a Request, routes: &Matches<'_>) -> Self {
        let mut caller = Self { request, address: address::of(request), claims: None, body: None };
        if routes.limits().any(|(_, entry)| entry.reads_jwt()) {
            caller.claims = Box::pin(app.jwt.verify(cx, request)).await;
        }
        if routes.limits().any(|(_, entry)| matches!(entry.by, By::Body(_))) {
            caller.body = Some(Box::pin(SmallBody::peek(request)).await);
        }
        caller
    }

    /// The address stands in for a value that is missing.
    pub fn keys(
        &self,
        matched: &Matched,
        by: &By,
        rule: &LimitRule,
    ) -> Result<BTreeSet<String>, Problem> {
        let sent = match (by, self.sent(matched, by)) {
            (By::Route, _) => return Ok([format!("route:{}", matched.route)].into()),
            (_, Ok(sent)) => sent,
            // A shadow limit must turn nobody away.
            (_, Err(_)) if rule.shadow => Vec::new(),
            (_, Err(error)) => return Err(error.into()),
        };
        let mut keys: BTreeSet<_> =
            sent.into_iter().filter(|text| !text.is_empty()).map(to_key).collect();
        if keys.len() > MAX_VALUES && !rule.shadow {
            return Err(Problem::new(400, "The request names too many different callers."));
        }
        if !(1..=MAX_VALUES).contains(&keys.len()) {
            keys = [address::network(self.address, rule.ipv6_prefix())].into();
        }
        Ok(keys)
    }

    /// The plan that the token names, if the limit has it.
    pub fn plan(&self, entry: &RouteLimit, rule: &'static LimitRule) -> Option<Named<Plan>> {
        let claims = self.claims.as_ref()?;
        let name = claims.text(&entry.plan.as_ref()?.0)?;
        // A token that names no caller is limited by address, and others may share that.
        let names_caller = !matches!(&entry.by, By::Jwt(claim) if claims.text(claim).is_none());
        rule.plans.named().find(|plan| names_caller && plan.name.eq_ignore_ascii_case(&name))
    }

    fn sent(&self, matched: &Matched, by: &By) -> Result<Vec<String>, Unreadable> {
        let request = self.request;
        Ok(match by {
            By::Ip | By::Route => Vec::new(),
            By::Country => Vec::from_iter(request.source().country()),
            By::Header(name) if name == "authorization" => {
                Vec::from_iter(request.header(name).map(|value| one_spelling(&value)))
            }
            By::Header(name) => Vec::from_iter(request.header(name)),
            By::Cookie(name) => {
                let header = request.header("cookie").unwrap_or_default();
                let cookies = http::cookies(&header).filter(|cookie| cookie.0 == name);
                // Origins drop the quotes and undo the escapes.
                let read = |value: &str| {
                    percent_decode_str(value.trim_matches('"')).decode_utf8_lossy().into()
                };
                cookies.map(|cookie| read(cookie.1)).collect()
            }
            By::Param(name) => Vec::from_iter(matched.param(name).map(to_lower_case)),
            By::Query(name) => {
                let pairs = form_urlencoded::parse(request.query().as_bytes());
                let named = pairs.filter(|(key, _)| key.eq_ignore_ascii_case(name));
                named.map(|(_, value)| value.trim().into()).collect()
            }
            By::Body(field) => match &self.body {
                Some(Ok(body)) => body.values(field, request.query())?,
                Some(Err(error)) => return Err(*error),
                None => Vec::new(),
            },
            By::Jwt(claim) => {
                Vec::from_iter(self.claims.as_ref().and_then(|claims| claims.text(claim)))
            }
        })
    }
}

/// A client that could send someone's address as its own key could use up their allowance.
fn to_key(sent: String) -> String {
    let is_address = sent.split('/').next().unwrap_or_default().parse::<IpAddr>().is_ok();
    let is_imitation = is_address || OWN_PREFIXES.iter().any(|prefix| sent.starts_with(prefix));
    if is_imitation { format!("sent:{sent}") } else { sent }
}

/// `bearer  t` and `BEARER t x` as `Bearer t`, which is how origins read them.
fn one_spelling(authorization: &str) -> String {
    let mut words = authorization.split_whitespace();
    let (Some(scheme), Some(first)) = (words.next(), words.next()) else {
        return authorization.into();
    };
    let mut scheme = scheme.to_ascii_lowercase();
    // Other schemes have lists of parameters, which all belong to the credential.
    let is_one_word = matches!(&*scheme, "bearer" | "basic");
    scheme.get_mut(..1).map(str::make_ascii_uppercase);
    let more = words.filter(|_| !is_one_word);
    [&*scheme, first].into_iter().chain(more).collect::<Vec<_>>().join(" ")
}
