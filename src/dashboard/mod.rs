//! The page at `/_weir/`. It holds no data: its script asks for the admin key and calls the API.

use sha2::{Digest, Sha256};

use crate::problem::Problem;
use weir_platform::http::{Request, Response};
use weir_redis::encode_bytes;

pub fn serve(request: &Request) -> Response {
    if !matches!(request.path(), "/_weir" | "/_weir/") {
        return Problem::new(404, "the dashboard is at /_weir/, and the API at /_weir/v1").into();
    }
    if !matches!(request.method(), "GET" | "HEAD") {
        let problem = Problem::new(405, "the dashboard takes GET");
        return Response::from(problem).with("allow", "GET, HEAD");
    }
    let (style, script) = (include_str!("page.css"), include_str!("page.js"));
    let page = include_str!("page.html");
    let page = format!("{page}<style>{style}</style><script type=module>{script}</script>");
    // Hashes, because 'self' would also trust every file of the site behind the gateway.
    let [style, script] = [style, script].map(|text| encode_bytes(&Sha256::digest(text)));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    Response::text(200, "text/html; charset=utf-8", page)
        .with("content-security-policy", policy)
        // A page of that site which opens this one gets no handle on it.
        .with("cross-origin-opener-policy", "same-origin")
        .with("x-content-type-options", "nosniff")
        .with("cache-control", "no-store")
}
