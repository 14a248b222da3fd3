//! Says what the gateway would do with a request, for `weir check`.

use super::route;
use crate::config::Config;
use weir_platform::http::parse_url;
use weir_platform::path::split_target;

/// `url` may be a whole URL or just a path.
pub fn explain(config: &Config, method: &str, url: &str) -> String {
    let parsed = parse_url(url);
    let host = parsed.as_ref().and_then(|url| url.host()).unwrap_or_default().to_ascii_lowercase();
    let target =
        parsed.as_ref().and_then(|url| url.path_and_query()).map_or(url, |target| target.as_str());
    let target = target.split('#').next().unwrap_or_default();
    let target = ["/", target.strip_prefix('/').unwrap_or(target)].concat();
    let path = split_target(&target).0;
    let method = method.to_ascii_uppercase();
    if crate::own_path(path).is_some() {
        return format!("{method} {path} is answered by Weir itself");
    }
    let routes = route::find(config, &method, &host, &target);
    let mut lines = vec![match &routes.served {
        Some(matched) => format!("{method} {path} meets the route {}", matched.route),
        None => format!("{method} {path} meets no route, and passes to the origin"),
    }];
    for (_, limit) in routes.limits() {
        let rule = config.limits.get(&limit.name).map(ToString::to_string).unwrap_or_default();
        lines.push(format!("  limit {}: {rule}, by {}", limit.name, limit.by));
    }
    if host.is_empty() && config.routes.iter().any(|route| route.host.is_some()) {
        lines.push("  routes with a `host` were not tried: give a whole URL for those".into());
    }
    if let Some(matched) = &routes.served {
        let route = matched.route;
        let sources =
            [("cache", &route.cache), ("snapshot", &route.snapshot), ("ranking", &route.ranking)];
        for (kind, name) in sources {
            lines.extend(name.iter().map(|name| format!("  {kind} {name}")));
        }
        lines.extend(route.count.iter().map(|count| {
            format!("  counter {}, under {:?}", count.counter, count.count_key(matched, path))
        }));
    }
    lines.join("\n")
}
