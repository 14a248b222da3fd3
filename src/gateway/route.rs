//! Finds the route that a request meets.

use super::config::Route;
use super::pattern::Segments;
use crate::config::Config;

pub struct Matched<'a> {
    pub route: &'a Route,
    params: Vec<(&'a str, String)>,
}

pub struct Matches<'a> {
    /// The route that answers the request.
    pub served: Option<Matched<'a>>,
    /// Others that the origin may take the path for. Their limits apply too.
    lookalikes: Vec<Matched<'a>>,
}

pub fn find<'a>(config: &'a Config, method: &str, path: &str) -> Matches<'a> {
    let first_match = |segments: &Segments| {
        let meets = |route: &&Route| route.path.matches(segments) && route.takes(method);
        let route = config.routes.iter().find(meets)?;
        Some(Matched { route, params: route.path.capture(segments) })
    };
    let segments = Segments::of(path);
    let served = first_match(&segments);
    let lookalikes = segments.other_readings().iter().filter_map(first_match).collect();
    Matches { served, lookalikes }
}

impl<'a> Matches<'a> {
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Matched<'a>> {
        self.served.iter().chain(&self.lookalikes)
    }
}

impl Matched<'_> {
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|(held, _)| *held == name).map(|(_, value)| &**value)
    }
}
