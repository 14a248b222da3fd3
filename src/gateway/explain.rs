//! Says what the gateway would do with a request, for `weir check`.

use super::config::By;
use super::route;
use crate::config::Config;
use weir_platform::http::parse_url;

/// `url` may be a whole URL or just a path.
pub fn explain(config: &Config, method: &str, url: &str) -> String {
    let parsed = parse_url(url);
    let path = parsed.as_ref().map_or(url, |url| url.path());
    let path = format!(
        "/{}",
        path.strip_prefix('/').unwrap_or(path).split(['?', '#']).next().unwrap_or_default()
    );
    let method = method.to_ascii_uppercase();
    if crate::own_path(&path).is_some() {
        return format!("{method} {path} is answered by Weir itself");
    }
    let routes = route::find(config, &method, &path);
    let mut lines = vec![match &routes.served {
        Some(matched) => format!("{method} {path} meets the route {}", matched.route.path.text),
        None => format!("{method} {path} meets no route, and passes to the origin"),
    }];
    for limit in routes.iter().flat_map(|matched| &matched.route.limits) {
        let by = match &limit.by {
            By::Ip => "address".into(),
            By::Route => "the whole route".into(),
            By::Header(name) => format!("the header {name}"),
            By::Cookie(name) => format!("the cookie {name}"),
            By::Param(name) => format!("the parameter {name}"),
        };
        let rule = config.limits.get(&limit.name).map(ToString::to_string).unwrap_or_default();
        lines.push(format!("  limit {}: {rule}, by {by}", limit.name));
    }
    if let Some(matched) = &routes.served {
        let route = matched.route;
        let sources =
            [("cache", &route.cache), ("snapshot", &route.snapshot), ("ranking", &route.ranking)];
        for (kind, name) in sources {
            lines.extend(name.iter().map(|name| format!("  {kind} {name}")));
        }
        lines.extend(route.count.iter().map(|count| {
            format!("  counter {}, under {:?}", count.counter, count.count_key(matched, &path))
        }));
    }
    lines.join("\n")
}
