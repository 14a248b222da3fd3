//! `[[routes]]`.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use super::conditions::{HostPattern, QueryPattern};
use super::pattern::Pattern;
use super::route_limit::{By, RouteLimit};
use super::views::Count;
use crate::config::Config;
use weir_platform::http::is_token;
use weir_platform::{Checked, Invalid, suggest};

const MAX_LIMITS: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// `{id}` matches one segment or a part of one, `{.format}` an optional extension, and
    /// `{*rest}` the remainder, which may be empty.
    pub path: Pattern,
    /// Default: any.
    pub host: Option<HostPattern>,
    #[serde(default)]
    pub query: QueryPattern,
    /// Default: all. GET includes HEAD.
    pub methods: Option<Vec<String>>,
    /// A request is charged to all of them or to none.
    #[serde(default)]
    pub limits: Vec<RouteLimit>,
    pub cache: Option<String>,
    /// Counts GETs that are answered 2xx or 304, except ranges (206).
    pub count: Option<Count>,
    /// Answers with this snapshot instead of calling the origin.
    pub snapshot: Option<String>,
    /// Answers with this ranking instead of calling the origin.
    pub ranking: Option<String>,
}

/// The names of what a route tells its clients apart by.
#[derive(Default)]
pub struct LimitedBy<'a> {
    /// In lower case.
    pub headers: Vec<&'a str>,
    pub cookies: Vec<&'a str>,
}

pub fn route_errors(config: &Config) -> Vec<Invalid> {
    let of_route = |(index, route): (usize, &Route)| {
        let reachable = route.check_reachable(config.routes.get(..index).unwrap_or_default());
        let errors = route.checks(config).into_iter().chain([reachable]).filter_map(Result::err);
        errors.map(move |error| error.within(&format!("routes[{index}]")))
    };
    config.routes.iter().enumerate().flat_map(of_route).collect()
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.host.as_ref().map_or("", HostPattern::as_str);
        write!(out, "{host}{}{}", self.path.text, self.query)
    }
}

impl Route {
    pub fn takes(&self, method: &str) -> bool {
        let is_same = |listed: &String| {
            listed.eq_ignore_ascii_case(method)
                || (method.eq_ignore_ascii_case("HEAD") && listed.eq_ignore_ascii_case("GET"))
        };
        self.methods.as_ref().is_none_or(|methods| methods.iter().any(is_same))
    }

    /// The headers and cookies that this route's limits read, which a cache treats as credentials.
    pub fn limited_by(&self) -> LimitedBy<'_> {
        let mut names = LimitedBy::default();
        for limit in &self.limits {
            match &limit.by {
                By::Header(name) => names.headers.push(name),
                By::Cookie(name) => names.cookies.push(name),
                By::Ip | By::Route | By::Country | By::Param(_) | By::Query(_) => {}
                By::Body(_) | By::Jwt(_) => {}
            }
            if limit.reads_jwt() {
                names.headers.push("authorization");
            }
        }
        names
    }

    fn checks(&self, config: &Config) -> Vec<Checked> {
        let has_methods = self
            .methods
            .as_ref()
            .is_none_or(|all| !all.is_empty() && all.iter().all(|one| is_token(one)));
        let mut checks = vec![
            Invalid::unless(has_methods, "methods", "must list methods, as in [\"GET\", \"POST\"]"),
            Invalid::unless(
                self.limits.len() <= MAX_LIMITS,
                "limits",
                format!("may list {MAX_LIMITS} at most"),
            ),
            match (&self.cache, &self.snapshot, &self.ranking) {
                (None, None, None) => Ok(()),
                (Some(name), None, None) => config.caches.require("cache", name).map(drop),
                (None, Some(name), None) => config.snapshots.require("snapshot", name).map(drop),
                (None, None, Some(name)) => config.rankings.require("ranking", name).map(drop),
                _ => Err(Invalid::new("", "may have only one of cache, snapshot and ranking")),
            },
        ];
        checks.extend(self.limits.iter().enumerate().map(|(index, limit)| {
            limit.check(config, self).map_err(|error| error.within(&format!("limits[{index}]")))
        }));
        checks.extend(self.count.iter().flat_map(|count| count.checks(config, self)));
        checks
    }

    /// Fails if earlier routes take every request that this one could.
    fn check_reachable(&self, earlier: &[Self]) -> Checked {
        let wider: Vec<_> = earlier.iter().filter(|route| route.covers_urls_of(self)).collect();
        let taker = |method: &String| wider.iter().find(|route| route.takes(method)).copied();
        let takers: Option<BTreeSet<_>> = match &self.methods {
            Some(methods) => {
                methods.iter().map(|method| taker(method).map(Self::to_string)).collect()
            }
            None => wider
                .iter()
                .find(|route| route.methods.is_none())
                .map(|route| [route.to_string()].into()),
        };
        let Some(takers) = takers.filter(|takers| !takers.is_empty()) else { return Ok(()) };
        let takers = Vec::from_iter(takers).join(" and ");
        Err(Invalid::new(
            "path",
            format!(
                "the route {self} is unreachable: all its requests go to {takers}, and the first \
                 match wins; move it up, or merge the routes"
            ),
        ))
    }

    fn covers_urls_of(&self, other: &Self) -> bool {
        let covers_host = |host: &HostPattern| {
            other.host.as_ref().is_some_and(|other| host.matches(other.as_str()))
        };
        self.host.as_ref().is_none_or(covers_host)
            && self.query.covers(&other.query)
            && self.path.covers(&other.path)
    }

    pub(super) fn require_param(&self, field: &str, name: &str) -> Checked {
        if self.path.param_names().any(|held| held == name) {
            return Ok(());
        }
        let advice = suggest(name, self.path.param_names());
        Err(Invalid::new(field, format!("the path has no parameter {name:?}; {advice}")))
    }
}
