//! `[[routes]]`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::pattern::Pattern;
use super::views::Count;
use crate::config::Config;
use weir_platform::http::is_token;
use weir_platform::{Checked, Invalid, suggest};

const MAX_LIMITS: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// `{id}` matches one segment; `{*rest}` matches the remainder, which may be empty.
    pub path: Pattern,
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteLimit {
    pub name: String,
    #[serde(default)]
    pub by: By,
    /// The units that one request uses. Default: 1.
    pub cost: Option<u64>,
}

/// Who is limited: "ip" (the default), "header:<name>", "cookie:<name>", "param:<name>" or "route".
#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub enum By {
    #[default]
    Ip,
    Header(String),
    Cookie(String),
    Param(String),
    Route,
}

/// The names of what a route tells its clients apart by.
#[derive(Default)]
pub struct LimitedBy<'a> {
    /// In lower case.
    pub headers: Vec<&'a str>,
    pub cookies: Vec<&'a str>,
}

impl TryFrom<String> for By {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or((&text, ""));
        match (&*kind.trim().to_ascii_lowercase(), name.trim()) {
            ("ip", "") => Ok(Self::Ip),
            ("route", "") => Ok(Self::Route),
            ("header", name) if is_token(name) => Ok(Self::Header(name.to_ascii_lowercase())),
            ("cookie", name) if is_token(name) => Ok(Self::Cookie(name.into())),
            ("param", name) if is_token(name) => Ok(Self::Param(name.into())),
            _ => {
                let valid = ["ip", "route", "header:<name>", "cookie:<name>", "param:<name>"];
                Err(format!("unknown value {text:?}; {}", suggest(&text, valid.into_iter())))
            }
        }
    }
}

pub fn route_errors(config: &Config) -> Vec<Invalid> {
    let of_route = |(index, route): (usize, &Route)| {
        let errors = route.checks(config).into_iter().filter_map(Result::err);
        errors.map(move |error| error.within(&format!("routes[{index}]")))
    };
    config.routes.iter().enumerate().flat_map(of_route).collect()
}

impl Route {
    pub fn takes(&self, method: &str) -> bool {
        let is_same = |listed: &String| {
            listed.eq_ignore_ascii_case(method)
                || (method == "HEAD" && listed.eq_ignore_ascii_case("GET"))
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
                By::Ip | By::Param(_) | By::Route => {}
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
            self.validate_limit(config, limit)
                .map_err(|error| error.within(&format!("limits[{index}]")))
        }));
        checks.extend(self.count.iter().flat_map(|count| count.checks(config, self)));
        checks
    }

    fn validate_limit(&self, config: &Config, limit: &RouteLimit) -> Checked {
        let largest = config.limits.require("name", &limit.name)?.largest_cost();
        if limit.cost.is_some_and(|cost| !(1..=largest).contains(&cost)) {
            return Err(Invalid::new("cost", format!("must be from 1 to the limit's {largest}")));
        }
        match &limit.by {
            By::Param(name) => self.require_param("by", name),
            _ => Ok(()),
        }
    }

    pub(super) fn require_param(&self, field: &str, name: &str) -> Checked {
        if self.path.param_names().any(|held| held == name) {
            return Ok(());
        }
        let advice = suggest(name, self.path.param_names());
        Err(Invalid::new(field, format!("the path has no parameter {name:?}; {advice}")))
    }
}
