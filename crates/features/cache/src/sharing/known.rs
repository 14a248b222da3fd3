//! Well-known names of headers, cookies and query parameters. A final `*` matches any ending.

/// What browsers, Cloudflare and common proxies send with every kind of request.
#[rustfmt::skip]
pub const ORDINARY_HEADERS: &[&str] = &[
    // Browsers and other clients.
    "accept", "accept-encoding", "accept-language", "user-agent", "host", "sec-fetch-*", "sec-ch-*",
    "cookie", "referer", "priority", "upgrade-insecure-requests", "connection", "accept-charset",
    "available-dictionary", "cache-control", "content-length", "content-type", "device-memory",
    "dictionary-id", "dnt", "downlink", "dpr", "early-data", "ect", "from", "if-match",
    "if-modified-since", "if-none-match", "if-range", "if-unmodified-since", "keep-alive", "origin",
    "pragma", "purpose", "range", "rtt", "save-data", "sec-gpc", "sec-purpose",
    "sec-speculation-tags", "sec-browsing-topics", "service-worker",
    "service-worker-navigation-preload", "te", "viewport-width", "width", "x-browser-*",
    "x-client-data", "x-moz", "x-purpose",
    // Cloudflare, and its local runtime.
    "cf-connecting-*", "cf-ip*", "cf-ray", "cf-visitor", "cdn-loop", "cf-bot-*", "cf-device-type",
    "cf-ew-via", "cf-ja3-hash", "cf-ja4", "cf-metro-code", "cf-postal-code", "cf-pseudo-ipv4",
    "cf-region*", "cf-request-id", "cf-threat-score", "cf-timezone", "cf-verified-bot*",
    "cf-warp-tag-id", "cf-worker", "mf-original-hostname", "true-client-ip",
    // Proxies and tracing.
    "x-forwarded-for", "x-forwarded-proto", "x-real-ip", "x-forwarded-host", "x-forwarded-port",
    "forwarded", "via", "proxy-connection", "traceparent", "tracestate", "x-amzn-trace-id",
    "x-b3-*", "x-cloud-trace-context", "x-correlation-id", "x-request-id", "x-request-start",
];

/// These name a network and not a person, so a limit by one of them makes no page personal.
pub const ADDRESS_HEADERS: &[&str] =
    &["cf-connecting-ip", "true-client-ip", "x-forwarded-for", "x-real-ip"];

/// A header whose name contains one of these is taken for a credential.
#[rustfmt::skip]
pub const CREDENTIAL_WORDS: &[&str] = &[
    "access", "account", "assertion", "auth", "bearer", "cert", "client-id", "credential", "csrf",
    "email", "identity", "jwt", "key", "login", "nonce", "pass", "principal", "secret", "sess",
    "signature", "tenant", "ticket", "token", "user", "xsrf",
];

/// Frameworks build links, or choose the page, from these. None of them reaches the origin in a
/// request whose response may be stored.
#[rustfmt::skip]
pub const FORWARDING_HEADERS: &[&str] = &[
    "forwarded*", "front-end-https*", "x-forwarded*", "x-host*", "x-http-host*", "x-http-method*",
    "x-method-override*", "x-original-*", "x-real-ip*", "x-rewrite-*", "x-scheme*", "x-url-scheme*",
];

/// Set and read by scripts in the browser, or by Cloudflare, and not by the origin.
#[rustfmt::skip]
pub const TRACKING_COOKIES: &[&str] = &[
    // Google.
    "_ga", "_ga_*", "_gac_*", "_gat", "_gat_*", "_gid", "_gcl_*", "_dc_gtm_*", "__utm*", "__gads",
    "__gpi", "__eoi", "FCNEC", "FPAU", "FPID", "FPLC", "AMP_TOKEN",
    // Cloudflare. Access's CF_Authorization is a login, so it is not here.
    "__cf_bm", "__cflb", "__cfruid", "__cfseq", "__cfwaitingroom*", "_cfuvid", "__cfduid",
    "cf_clearance", "cf_chl_*", "cf_ob_info", "cf_use_ob", "cfz_*", "cfzs_*",
    // Advertising.
    "_fbp", "_fbc", "_uetsid", "_uetvid", "_uetmsclkid", "_ttp", "_tt_enable_cookie", "ttcsid*",
    "_pin_unauth", "_epik", "_derived_epik", "_rdt_*", "_scid", "_scid_r", "_sctr", "_twclid",
    "li_fat_id", "cto_bundle", "__qca", "_pubcid*",
    // Other analytics.
    "_hj*", "_clck", "_clsk", "_pk_*", "_ym_*", "Hm_lvt_*", "Hm_lpvt_*", "__hstc", "__hssc",
    "__hssrc", "hubspotutk", "ajs_anonymous_id", "ajs_user_id", "ajs_group_id", "AMCV_*", "AMCVS_*",
    "s_cc", "s_sq", "s_fid", "s_vi", "_mkto_trk", "_hp2_*", "_sp_id.*", "_sp_ses.*", "_dd_s",
    "_chartbeat*", "_parsely_*", "__kla_id", "ph_phc_*", "sbjs_*", "tk_ai", "tk_lr", "tk_or",
    "tk_qs", "tk_r3d", "__stripe_mid", "__stripe_sid",
];

/// Added to links by campaigns, advertising networks and newsletters.
#[rustfmt::skip]
pub const TRACKING_PARAMS: &[&str] = &[
    "utm_*", "gclid", "gclsrc", "gbraid", "wbraid", "dclid", "gad_source", "gad_campaignid",
    "srsltid", "_ga", "_gl", "fbclid", "igshid", "igsh", "msclkid", "twclid", "ttclid", "li_fat_id",
    "yclid", "epik", "rdt_cid", "ScCid", "mc_cid", "mc_eid", "_hsenc", "_hsmi", "__hstc", "__hssc",
    "__hsfp", "hsa_*", "mkt_tok", "_kx", "mtm_*", "pk_campaign", "pk_kwd", "pk_source", "pk_medium",
    "ef_id", "s_kwcid",
];
