//! The page at `/_weir/`. It holds no data: its script asks for the admin key and calls the API.
//!
//! The page's source is in `page/`, and build.rs bundles it.

use weir_platform::http::{Body, Request, Response};

use crate::problem::Problem;

const COMPRESSED_PAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/dashboard.deflate"));

pub fn serve(request: &Request) -> Response {
    if !matches!(request.path(), "/_weir" | "/_weir/") {
        return Problem::new(404, "the dashboard is at /_weir/, and the API at /_weir/v1").into();
    }
    if !matches!(request.method(), "GET" | "HEAD") {
        let problem = Problem::new(405, "the dashboard takes GET");
        return Response::from(problem).with("allow", "GET, HEAD");
    }
    let Ok(page) = miniz_oxide::inflate::decompress_to_vec(COMPRESSED_PAGE) else {
        return Problem::new(500, "this build's copy of the dashboard is damaged").into();
    };
    Response::new(200, Body::Bytes(page.into()))
        .with("content-type", "text/html; charset=utf-8")
        .with("content-security-policy", env!("WEIR_DASHBOARD_POLICY"))
        // A page of the site behind the gateway that opens this one gets no handle on it.
        .with("cross-origin-opener-policy", "same-origin")
        .with("x-content-type-options", "nosniff")
        .with("cache-control", "no-store")
}
