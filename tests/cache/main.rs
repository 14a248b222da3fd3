//! The cache: pages at the gateway, values through the API, and purges of both.

mod atomic;
mod callers;
mod cost;
mod freshness;
mod http;
mod model;
mod outage;
mod purge;
mod room;
mod sharing;
mod site;
mod stampede;
#[path = "../support/mod.rs"]
mod support;
mod values;
