//! Finds the route that a request meets.

use weir_platform::path::split_target;

use super::conditions::Fit;
use super::config::Route;
use super::pattern::Segments;
use super::route_limit::RouteLimit;
use crate::config::Config;

pub struct Matched<'a> {
    pub route: &'a Route,
    params: Vec<(&'a str, String)>,
}

pub struct Matches<'a> {
    /// The route that answers the request.
    pub served: Option<Matched<'a>>,
    /// Others that the origin may take the URL for. Their limits apply too.
    lookalikes: Vec<Matched<'a>>,
}

/// `host` has no port, and `target` is a path with its query.
pub fn find<'a>(config: &'a Config, method: &str, host: &str, target: &str) -> Matches<'a> {
    let (path, query) = split_target(target);
    let mut lookalikes = Vec::new();
    let mut first_match = |segments: &Segments| {
        let candidates = config.routes.iter().filter(|route| {
            route.path.matches(segments)
                && route.takes(method)
                && route.host.as_ref().is_none_or(|pattern| pattern.matches(host))
        });
        for route in candidates {
            let matched = || Matched { route, params: route.path.capture(segments) };
            match route.query.fit(query) {
                Fit::Yes => return Some(matched()),
                Fit::Maybe => lookalikes.push(matched()),
                Fit::No => {}
            }
        }
        None
    };
    let segments = Segments::of(path);
    let served = first_match(&segments);
    let others: Vec<_> = segments.other_readings().iter().filter_map(first_match).collect();
    lookalikes.extend(others);
    Matches { served, lookalikes }
}

impl<'a> Matches<'a> {
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Each entry of each route's `limits`.
    pub fn limits(&self) -> impl Iterator<Item = (&Matched<'a>, &'a RouteLimit)> {
        self.iter()
            .flat_map(|matched| matched.route.limits.iter().map(move |entry| (matched, entry)))
    }

    fn iter(&self) -> impl Iterator<Item = &Matched<'a>> {
        self.served.iter().chain(&self.lookalikes)
    }
}

impl Matched<'_> {
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|(held, _)| *held == name).map(|(_, value)| &**value)
    }
}
