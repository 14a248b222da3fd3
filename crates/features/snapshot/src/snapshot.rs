//! One build of a ranking or snapshot, and the text that Redis and D1 hold it as:
//! `<fence> <built at> <outdated> <digest> <content type>`, a line feed, and the body in base64.

use std::rc::Rc;

use sha1::{Digest, Sha1};
use weir_counter::Audience;
use weir_platform::time::Millis;

#[derive(Clone)]
pub struct Snapshot {
    /// Of two snapshots, the one with the higher fence is the newer.
    pub fence: u64,
    pub built_at: Millis,
    /// A later rebuild has failed.
    pub is_outdated: bool,
    /// Of the content type and the body.
    pub digest: String,
    pub content_type: String,
    pub body: Rc<[u8]>,
}

impl Snapshot {
    pub fn new(fence: u64, built_at: Millis, content_type: &str, body: &[u8]) -> Self {
        let digest = Sha1::new().chain_update(content_type).chain_update(body).finalize();
        let digest = digest.iter().take(12).map(|byte| format!("{byte:02x}")).collect();
        let (content_type, body) = (content_type.into(), body.into());
        Self { fence, built_at, is_outdated: false, digest, content_type, body }
    }

    /// A ranking's items, as JSON. If some are private, a second line has the list without them.
    pub fn items_for(&self, audience: Audience) -> &[u8] {
        let mut lists = self.body.split(|byte| *byte == b'\n');
        if audience == Audience::Anyone { lists.next_back() } else { lists.next() }
            .unwrap_or_default()
    }

    /// The start of the text, which is enough to tell two snapshots apart.
    pub fn stamp(&self) -> String {
        format!("{} {} {} {} ", self.fence, self.built_at, u8::from(self.is_outdated), self.digest)
    }

    pub fn to_text(&self) -> String {
        [&self.stamp(), &self.content_type, "\n", &weir_redis::encode_bytes(&self.body)].concat()
    }

    /// `None` for text that is damaged.
    pub fn from_text(text: &str) -> Option<Self> {
        let (head, body) = text.split_once('\n')?;
        let mut words = head.splitn(5, ' ');
        let mut number = || words.next()?.parse().ok().filter(|number| *number <= 1 << 53);
        let (fence, built_at, is_outdated) = (number()?, number()?, number()? == 1);
        let (digest, content_type) = (words.next()?, words.next()?);
        let snapshot = Self::new(fence, built_at, content_type, &weir_redis::decode_bytes(body)?);
        (snapshot.digest == digest).then_some(Self { is_outdated, ..snapshot })
    }
}
