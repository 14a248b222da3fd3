//! Who sent a request, by address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::Ipv6Net;

use crate::http::Request;

/// What providers commonly give one subscriber.
pub const DEFAULT_IPV6_PREFIX: u8 = 56;

/// The address that connected to Cloudflare. Clients can forge every other forwarding header.
pub fn of(request: &Request) -> Option<IpAddr> {
    let read = |name| parse(&request.header(name)?);
    match read("cf-connecting-ip")? {
        // The zone's Pseudo IPv4 setting gives each IPv6 address a stand-in from 240.0.0.0/4, so
        // one subscriber would have millions.
        IpAddr::V4(pseudo) if pseudo.octets() >= [240, 0, 0, 0] => {
            read("cf-connecting-ipv6").or(Some(pseudo.into()))
        }
        address => Some(address),
    }
}

/// An IPv6 address that only carries an IPv4 address is read as that address.
pub fn parse(text: &str) -> Option<IpAddr> {
    Some(match text.trim().parse().ok()? {
        IpAddr::V6(address) => carried_ipv4(address).map_or(address.into(), IpAddr::from),
        address => address,
    })
}

fn carried_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let bits = address.to_bits();
    Some(Ipv4Addr::from_bits(match address.segments() {
        // Mapped, translated (RFC 2765), and NAT64 (RFC 6052 and RFC 8215).
        [0, 0, 0, 0, 0, 0xffff, ..] | [0, 0, 0, 0, 0xffff, 0, ..] => bits as u32,
        [0x64, 0xff9b, 0 | 1, ..] => bits as u32,
        // The old compatible form. `::1` and its neighbours are not of this kind.
        [0, 0, 0, 0, 0, 0, 0x100..=0xffff, _] => bits as u32,
        // 6to4, and Teredo, which inverts the address.
        [0x2002, ..] => (bits >> 80) as u32,
        [0x2001, 0, ..] => !(bits as u32),
        _ => return None,
    }))
}

/// `192.0.2.1` or `2001:db8::/56`. Requests without an address all count as one client.
pub fn network(address: Option<IpAddr>, ipv6_prefix: u8) -> String {
    match address {
        Some(IpAddr::V4(address)) => address.to_string(),
        Some(IpAddr::V6(address)) => {
            Ipv6Net::new(address, ipv6_prefix).unwrap_or_default().trunc().to_string()
        }
        None => "0.0.0.0".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv6_address_that_carries_an_ipv4_address_is_that_client() {
        for text in [
            "::ffff:192.0.2.1",
            "::ffff:0:192.0.2.1",
            "::192.0.2.1",
            "64:ff9b::c000:201",
            "64:ff9b:1::c000:201",
            "2002:c000:201:7::1",
            "2001:0:4136:e378:8000:63bf:3fff:fdfe",
        ] {
            assert_eq!(network(parse(text), 56), "192.0.2.1", "{text}");
        }
        assert_eq!(network(parse(" 2001:db8:0:1ff::1 "), 56), "2001:db8:0:100::/56");
        assert_eq!(network(parse("::1"), 128), "::1/128");
    }
}
