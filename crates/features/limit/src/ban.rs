//! Bans of addresses and networks.
//!
//! D1 is the record. Redis holds them all as one list of masked addresses ([`Cipher::mask`]), which
//! a check reads along with the usage. `lua/limit/bans.lua` gives the list's format.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroUsize;

use lru::LruCache;
use serde::{Deserialize, Serialize};
use weir_platform::Context;
use weir_platform::sql::SqlError;
use weir_platform::time::{Millis, SECOND};

use crate::cipher::Cipher;
use crate::config::Network;
use crate::store::sql::{self, BanListRow, BanRow};
use crate::{ChangeError, Limits};

/// Every check at the gateway reads the whole list, so it must stay small.
pub const MAX_BANS: usize = 2000;
/// How long an isolate relies on what it last heard of the bans.
const TRUST_FOR: Millis = SECOND;
const MAX_REFUSED: NonZeroUsize = NonZeroUsize::MIN.saturating_add(1023);
/// The latest time that an entry's 12 hex digits can hold.
const NEVER: Millis = (1 << 48) - 1;
const PURPOSE: &str = "ban";

#[derive(Serialize, Deserialize)]
pub struct Ban {
    pub network: Network,
    pub note: Option<String>,
    pub created_at: Millis,
    pub expires_at: Option<Millis>,
}

/// What an isolate knows of the bans.
pub(crate) struct KnownBans {
    list: RefCell<BanList>,
    confirmed_at: Cell<Option<Millis>>,
    /// Addresses that were just found banned, and when. It makes their floods nearly free.
    refused: RefCell<LruCache<IpAddr, Millis>>,
}

#[derive(Default)]
struct BanList {
    version: u64,
    /// The start of a masked address, and until when it is banned.
    entries: BTreeMap<String, Millis>,
}

impl BanList {
    fn parse(text: &str) -> Option<Self> {
        let (version, listed) = text.split_once(' ')?;
        let mut entries = BTreeMap::<String, Millis>::new();
        for (start, until) in listed.split(',').filter_map(|entry| entry.split_once(':')) {
            let latest = entries.entry(start.into()).or_default();
            *latest = Millis::from_str_radix(until, 16).ok()?.max(*latest);
        }
        Some(Self { version: version.parse().ok()?, entries })
    }

    fn includes(&self, masked: &str, now: Millis) -> bool {
        let mut starts = (1..=masked.len()).filter_map(|length| masked.get(..length));
        starts.any(|start| self.entries.get(start).is_some_and(|until| now < *until))
    }
}

/// As Redis holds it.
impl fmt::Display for BanListRow {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.version, self.entries)
    }
}

fn entry(start: &str, until: Millis) -> String {
    format!(",{start}:{until:012x}")
}

/// An entry ends on a whole hex digit, so a network that does not takes up to eight.
fn entries(cipher: &Cipher, network: Network, until: Millis) -> String {
    let bits = network.0.prefix_len().next_multiple_of(4);
    let of_subnet = |subnet: ipnet::IpNet| {
        let masked = cipher.mask(subnet.addr());
        entry(masked.get(..=cipher.tag.len() + usize::from(bits / 4)).unwrap_or(&masked), until)
    };
    network.0.subnets(bits).into_iter().flatten().map(of_subnet).collect()
}

impl Default for KnownBans {
    fn default() -> Self {
        let (list, confirmed_at) = Default::default();
        Self { list, confirmed_at, refused: LruCache::sparse(MAX_REFUSED).into() }
    }
}

impl KnownBans {
    pub fn version(&self) -> u64 {
        self.list.borrow().version
    }

    /// Redis or D1, asked at `asked_at`, has sent a changed list or said that it is the same.
    pub fn confirm(&self, changed: Option<&str>, asked_at: Millis) {
        if self.confirmed_at.get() <= Some(asked_at) {
            self.confirmed_at.set(Some(asked_at));
            changed.and_then(BanList::parse).map(|list| self.list.replace(list));
        }
    }

    /// Takes a list from another isolate, if it is newer. Returns that list's version.
    pub fn merge(&self, text: &str) -> Option<u64> {
        let version = text.split_once(' ')?.0.parse().ok()?;
        if version > self.version() {
            self.list.replace(BanList::parse(text)?);
        }
        Some(version)
    }

    pub fn to_text(&self) -> String {
        let list = self.list.borrow();
        let entries = list.entries.iter().map(|(start, until)| entry(start, *until)).collect();
        BanListRow { version: list.version, entries }.to_string()
    }

    pub fn are_fresh(&self, now: Millis) -> bool {
        self.confirmed_at.get().is_some_and(|at| now < at + TRUST_FOR)
    }

    pub fn remember_refusal(&self, address: Option<IpAddr>, asked_at: Millis) {
        address.map(|address| self.refused.borrow_mut().put(address, asked_at));
    }

    pub fn just_refused(&self, cx: &Context, address: IpAddr) -> bool {
        self.refused.borrow().peek(&address).is_some_and(|at| cx.now() < at + TRUST_FOR)
    }
}

impl Limits {
    /// For a request that has no check to make. It asks D1, at most once a second.
    pub async fn is_banned(&'static self, cx: &Context, address: Option<IpAddr>) -> bool {
        if address.is_some() && !self.bans.are_fresh(cx.now()) {
            Box::pin(self.look_up(cx, &[])).await;
        }
        self.is_on_known_ban_list(address, cx.now())
    }

    pub(crate) fn is_on_known_ban_list(&self, address: Option<IpAddr>, now: Millis) -> bool {
        let list = self.bans.list.borrow();
        let address = address.filter(|_| !list.entries.is_empty());
        address.is_some_and(|address| list.includes(&self.cipher().mask(address), now))
    }

    /// Replaces any earlier ban of the same network.
    pub async fn add_ban(&self, cx: &Context, ban: &Ban) -> Result<(), ChangeError> {
        let expires_at = ban.expires_at.unwrap_or(NEVER);
        let row = BanRow {
            id: self.ban_id(ban.network),
            details: self.cipher().encrypt(cx, PURPOSE, ban),
            entries: entries(self.cipher(), ban.network, expires_at),
            expires_at,
        };
        match sql::write_ban(cx, &self.cipher().tag, row, MAX_BANS).await? {
            (true, list) => self.publish_bans(cx, &list).await,
            (false, _) => Err(ChangeError::TooManyBans),
        }
    }

    /// False if exactly this network was not banned.
    pub async fn remove_ban(&self, cx: &Context, network: Network) -> Result<bool, ChangeError> {
        let (was_banned, list) =
            sql::delete_ban(cx, &self.cipher().tag, &self.ban_id(network)).await?;
        self.publish_bans(cx, &list).await.map(|()| was_banned)
    }

    /// The newest first. Bans that were made under another `WEIR_SECRET` match nobody, and are
    /// left out.
    pub async fn bans(&self, cx: &Context) -> Result<Vec<Ban>, SqlError> {
        let rows = sql::read_bans(cx).await?;
        let decrypt = |row: &BanRow| self.cipher().decrypt(PURPOSE, &row.details);
        let mut bans: Vec<Ban> = rows.iter().filter_map(decrypt).collect();
        bans.sort_by_key(|ban| std::cmp::Reverse(ban.created_at));
        Ok(bans)
    }

    fn ban_id(&self, network: Network) -> String {
        self.secrets.hash(&["ban", &network.to_string()])
    }

    async fn publish_bans(&self, cx: &Context, list: &BanListRow) -> Result<(), ChangeError> {
        let copied = self.copy_to_redis(cx, &[], Some(list), None).await;
        self.bans.merge(&list.to_string());
        self.bans.refused.borrow_mut().clear();
        Ok(copied.map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use weir_platform::secrets::Secrets;

    use super::*;

    #[test]
    fn a_masked_network_includes_exactly_its_addresses() {
        let cipher = Cipher::new(&Secrets::from_bindings(&|_| Some("secret".into())).unwrap());
        for (start, width) in [("203.0.113.77", 32u32), ("2001:db8:aa55::77", 128)] {
            let flip = |bit: u32| match start.parse().unwrap() {
                IpAddr::V4(at) => IpAddr::V4((at.to_bits() ^ 1 << (31 - bit)).into()),
                IpAddr::V6(at) => IpAddr::V6((at.to_bits() ^ 1 << (127 - bit)).into()),
            };
            for bits in 0..=width {
                let network = format!("{start}/{bits}").parse().unwrap();
                let list = BanList::parse(&format!("1 {}", entries(&cipher, network, 9))).unwrap();
                for bit in (bits.saturating_sub(5)..bits + 5).filter(|bit| *bit < width) {
                    assert_eq!(list.includes(&cipher.mask(flip(bit)), 8), bit >= bits);
                }
                assert!(!list.includes(&cipher.mask(start.parse().unwrap()), 9));
            }
        }
    }
}
