//! Who may share a page. Every rule about that is here.
//!
//! | The request has | It may take or give a page that is |
//! |---|---|
//! | Only ordinary headers | Cacheable in any way, the cache's `ttl` included |
//! | Any other header that is not in the page's key | Given a lifetime by the origin |
//! | A credential | Also marked `public` or `s-maxage` |
//!
//! A request with `Authorization` gives a page only if the cache has `share_authorized`.

mod known;

use serde::{Deserialize, Serialize};
use weir_platform::http;

use self::known::{
    ADDRESS_HEADERS, CREDENTIAL_WORDS, FORWARDING_HEADERS, ORDINARY_HEADERS, TRACKING_COOKIES,
    TRACKING_PARAMS,
};
use crate::config::{CacheRule, is_listed};

/// The most that `Cache-Status` repeats of a name.
const MAX_NAME_BYTES: usize = 64;

/// Who may be given a page. Each includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Audience {
    /// The origin said nothing of caching, so it may never have thought about who else sees it.
    Ordinary,
    AnyHeaders,
    Everyone,
}

/// Requests wait for each other's fills only if they are of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Ordinary,
    OtherHeaders,
    Credential,
    Authorization,
}

/// What keeps a request from a page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Authorization,
    Cookie(String),
    Header(String),
}

/// The headers and cookies by which a route's limits tell its clients apart.
#[derive(Clone, Copy, Default)]
pub struct Identifiers<'a> {
    /// In lower case.
    pub headers: &'a [&'a str],
    pub cookies: &'a [&'a str],
}

/// All that a request says about who sent it.
#[derive(Default)]
pub struct Caller {
    credential: Option<Obstacle>,
    /// Those that are neither ordinary nor in every page's key.
    other_headers: Vec<String>,
    /// The `Cookie` header that the origin gets, if its response may be stored.
    cookies: Option<String>,
    /// One of those that is ignored, but that a signed-in user's own page may need.
    ignored_cookie: Option<String>,
}

impl Audience {
    pub fn of(has_stated_lifetime: bool, is_marked_shared: bool) -> Self {
        match (has_stated_lifetime, is_marked_shared) {
            (true, true) => Self::Everyone,
            (true, false) => Self::AnyHeaders,
            (false, _) => Self::Ordinary,
        }
    }
}

impl Caller {
    /// `header_names` are in lower case, with commas between them.
    pub fn new(rule: &CacheRule, route: Identifiers, header_names: &str, cookie: &str) -> Self {
        let mut caller = Self::default();
        for name in header_names.split(',').filter(|name| !name.is_empty()) {
            let is_limited_by = route.headers.contains(&name) && !ADDRESS_HEADERS.contains(&name);
            if name == "authorization" {
                caller.credential = Some(Obstacle::Authorization);
            } else if !is_limited_by && is_listed(ORDINARY_HEADERS, name) {
                continue;
            } else if is_limited_by || is_named_like_credential(name) {
                caller.credential.get_or_insert_with(|| Obstacle::Header(name.into()));
            } else if !is_forwarding_header(name)
                && !rule.key_headers.iter().any(|keyed| keyed.eq_ignore_ascii_case(name))
            {
                caller.other_headers.push(name.into());
            }
        }
        caller.read_cookies(rule, route, cookie);
        caller
    }

    fn read_cookies(&mut self, rule: &CacheRule, route: Identifiers, header: &str) {
        let mut kept = Vec::new();
        for pair in header.split(';') {
            let Some((name, _)) = http::cookies(pair).next() else { continue };
            let private = rule.private_cookies.as_deref();
            let is_named =
                route.cookies.contains(&name) || private.is_some_and(|list| is_listed(list, name));
            let is_ignored = is_listed(&rule.ignore_cookies, name)
                || (rule.ignore_tracking && is_listed(TRACKING_COOKIES, name));
            if is_ignored && !is_named {
                continue;
            }
            kept.push(pair.trim());
            if is_named || private.is_none() {
                self.credential.get_or_insert_with(|| Obstacle::Cookie(name.into()));
            } else {
                self.ignored_cookie.get_or_insert_with(|| name.into());
            }
        }
        if self.credential.is_none() {
            self.ignored_cookie = None;
        } else if !kept.is_empty() {
            self.cookies = Some(kept.join("; "));
        }
    }

    pub fn has_credential(&self) -> bool {
        self.credential.is_some()
    }

    pub(crate) fn kind(&self) -> Kind {
        match self.credential {
            Some(Obstacle::Authorization) => Kind::Authorization,
            Some(_) => Kind::Credential,
            None if self.other_headers.is_empty() => Kind::Ordinary,
            None => Kind::OtherHeaders,
        }
    }

    pub(crate) fn cookies(&self) -> Option<&str> {
        self.cookies.as_deref()
    }

    /// `vary` names the headers in the page's key.
    pub(crate) fn may_take(&self, audience: Audience, vary: &[String]) -> Result<(), Obstacle> {
        let unkeyed = || self.other_headers.iter().find(|name| !vary.contains(name));
        let obstacle = match audience {
            Audience::Everyone => None,
            Audience::AnyHeaders => self.credential.clone(),
            Audience::Ordinary => {
                self.credential.clone().or_else(|| unkeyed().cloned().map(Obstacle::Header))
            }
        };
        obstacle.map_or(Ok(()), Err)
    }

    /// Whether the response to this request may be stored.
    pub(crate) fn may_give(
        &self,
        rule: &CacheRule,
        audience: Audience,
        vary: &[String],
    ) -> Result<(), Obstacle> {
        self.may_take(audience, vary)?;
        self.may_give_any(rule)
    }

    pub(crate) fn may_give_any(&self, rule: &CacheRule) -> Result<(), Obstacle> {
        match &self.ignored_cookie {
            _ if self.kind() == Kind::Authorization && !rule.share_authorized => {
                Err(Obstacle::Authorization)
            }
            Some(name) => Err(Obstacle::Cookie(name.clone())),
            None => Ok(()),
        }
    }
}

fn is_named_like_credential(name: &str) -> bool {
    CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
        || name.split(['-', '_']).any(|part| part == "sid" || part == "uid")
}

/// Whether a header is dropped from a request whose response may be stored. One with which a
/// proxy names the user, such as `X-Forwarded-User`, is a credential instead.
pub(crate) fn is_forwarding_header(name: &str) -> bool {
    // CGI and its heirs read an underscore as a dash.
    is_listed(FORWARDING_HEADERS, &name.replace('_', "-")) && !is_named_like_credential(name)
}

pub(crate) fn is_ignored_param(rule: &CacheRule, name: &str) -> bool {
    is_listed(&rule.ignore_params, name)
        || (rule.ignore_tracking && is_listed(TRACKING_PARAMS, name))
}

impl Obstacle {
    pub fn metric(&self) -> &'static str {
        match self {
            Self::Authorization => "cache_bypass_authorization",
            Self::Cookie(_) => "cache_bypass_cookie",
            Self::Header(_) => "cache_bypass_header",
        }
    }

    /// As `Cache-Status` gives it, after `detail=`.
    pub fn detail(&self) -> String {
        let (kind, name) = match self {
            Self::Authorization => return "authorization".into(),
            Self::Cookie(name) => ("cookie", name),
            Self::Header(name) => ("header", name),
        };
        let is_safe = |char: &char| char.is_ascii_graphic() && !"\"\\,".contains(*char);
        let name: String = name.chars().filter(is_safe).take(MAX_NAME_BYTES).collect();
        format!("{kind}; {kind}=\"{name}\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caller(rule: &CacheRule, names: &str, cookie: &str) -> Caller {
        let route = Identifiers { headers: &["x-shop", "x-real-ip"], cookies: &["_gid"] };
        Caller::new(rule, route, names, cookie)
    }

    #[test]
    fn each_request_is_of_the_kind_of_its_most_personal_part() {
        let rule = CacheRule { key_headers: vec!["X-Theme".into()], ..CacheRule::default() };
        for (names, cookie, kind) in [
            ("accept,user-agent,sec-fetch-user,cf-ipcountry", "_ga=1; __cf_bm=2;", Kind::Ordinary),
            ("x-theme,x_forwarded_host,x-real-ip", "", Kind::Ordinary),
            ("accept,hx-request", "_ga=1", Kind::OtherHeaders),
            ("hx-request,x-api-key", "", Kind::Credential),
            ("cf-access-jwt-assertion", "", Kind::Credential),
            ("x-forwarded-user", "", Kind::Credential),
            ("x-shop", "", Kind::Credential),
            ("cookie", "_gid=1", Kind::Credential),
            ("cookie", "_game=1", Kind::Credential),
            ("cookie", "nameless", Kind::Credential),
            ("x-token,authorization", "sid=1", Kind::Authorization),
        ] {
            assert_eq!(caller(&rule, names, cookie).kind(), kind, "{names} {cookie}");
        }
    }

    #[test]
    fn a_header_in_the_key_is_no_obstacle_unless_it_is_a_credential() {
        let (rule, vary) = (CacheRule::default(), ["hx-request".into(), "x-api-key".into()]);
        let may_take = |names, audience| caller(&rule, names, "").may_take(audience, &vary).is_ok();
        assert!(may_take("hx-request", Audience::Ordinary));
        assert!(!may_take("hx-target", Audience::Ordinary));
        assert!(may_take("hx-target", Audience::AnyHeaders));
        assert!(!may_take("x-api-key", Audience::AnyHeaders));
        assert!(may_take("x-api-key", Audience::Everyone));
    }

    #[test]
    fn an_ignored_cookie_either_stays_from_the_origin_or_keeps_the_page_from_being_stored() {
        let rule = CacheRule { private_cookies: Some(vec!["in_*".into()]), ..CacheRule::default() };
        for (cookie, sent, may_give) in [
            ("theme=dark; _ga=1", None, true),
            ("_ga=1; in_a=b", Some("in_a=b"), true),
            ("theme=dark; _ga=1; in_a=b", Some("theme=dark; in_a=b"), false),
        ] {
            let caller = caller(&rule, "cookie", cookie);
            assert_eq!((caller.cookies(), caller.may_give_any(&rule).is_ok()), (sent, may_give));
        }
    }

    #[test]
    fn a_name_cannot_break_out_of_cache_status() {
        assert_eq!(Obstacle::Cookie("a\", é\\b".into()).detail(), "cookie; cookie=\"ab\"");
    }
}
