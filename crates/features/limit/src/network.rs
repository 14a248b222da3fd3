//! Addresses and networks as people write them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_platform::address;

/// An address, or a network such as "10.0.0.0/8".
#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Network(#[schemars(with = "String")] pub(crate) IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let Some((start, prefix)) = text.trim().split_once('/') else {
                return address::parse(text).map(IpNet::from);
            };
            let written: IpAddr = start.parse().ok()?;
            let whole = IpNet::from(written.to_canonical());
            // A mapped IPv4 network counts its prefix from the start of the IPv6 address.
            let mapped_bits = IpNet::from(written).prefix_len() - whole.prefix_len();
            IpNet::new(whole.addr(), prefix.parse::<u8>().ok()?.checked_sub(mapped_bits)?).ok()
        };
        let network =
            parse().ok_or_else(|| format!("{text:?} is not an address or a CIDR network"));
        network.map(|network| Self(network.trunc()))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_one_address = self.0.prefix_len() == self.0.max_prefix_len();
        if is_one_address { self.0.addr().fmt(out) } else { self.0.fmt(out) }
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Network> for String {
    fn from(network: Network) -> Self {
        network.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_network_is_one() {
        for (text, expected) in [
            (" 192.0.2.1 ", "192.0.2.1"),
            ("192.0.2.1/32", "192.0.2.1"),
            ("64:ff9b::c000:201", "192.0.2.1"),
            ("::ffff:192.0.2.77/120", "192.0.2.0/24"),
            ("2001:DB8::1/56", "2001:db8::/56"),
        ] {
            assert_eq!(text.parse::<Network>().unwrap().to_string(), expected);
        }
    }
}
