//! The REST API's `/subscribe`, over the real Redis's channels.

use std::any::Any;
use std::cell::RefCell;

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_util::StreamExt;
use weir_platform::http::{Chunks, HeaderEdits, HeaderMap, Upstream, Watch};

use super::redis::{Server, Subscription};

#[derive(Default)]
pub struct Subscribers(RefCell<Vec<(Subscription, UnboundedSender<String>)>>);

impl Subscribers {
    pub fn add(&self, server: &mut Server, channel: &str) -> Box<dyn Upstream> {
        let (sender, events) = unbounded();
        sender.unbounded_send(format!("subscribe,{channel},1")).unwrap();
        self.0.borrow_mut().push((server.subscribe(channel), sender));
        Box::new(EventStream(events))
    }

    /// Passes on what has been published, and drops those who have left.
    pub fn deliver(&self) {
        self.0.borrow_mut().retain_mut(|(subscription, sender)| {
            for message in subscription.take_messages() {
                let _ = sender.unbounded_send(format!("message,channel,{message}"));
            }
            !sender.is_closed()
        });
    }

    pub fn close_all(&self) {
        self.0.take();
    }
}

struct EventStream(UnboundedReceiver<String>);

impl Upstream for EventStream {
    fn status(&self) -> u16 {
        200
    }

    fn header(&self, name: &str) -> Option<String> {
        (name == "content-type").then(|| "text/event-stream".into())
    }

    fn headers(&self) -> HeaderMap {
        unimplemented!()
    }

    fn edit_headers(&mut self, _: HeaderEdits) {
        unimplemented!()
    }

    fn copy_body(&self) -> Chunks {
        unimplemented!()
    }

    fn watch_body(&mut self, _: Watch) -> Chunks {
        unimplemented!()
    }

    fn into_body(self: Box<Self>) -> Chunks {
        self.0.map(|data| Ok(format!("data: {data}\n\n").into_bytes())).boxed_local()
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
