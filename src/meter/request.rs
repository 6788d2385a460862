//! What is read of a request for a model.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Write},
    sync::LazyLock,
};

use hyper::{body::Bytes, header::USER_AGENT, http::request::Parts};
use itertools::Itertools;
use memchr::memmem;

use super::{
    Origin,
    decoder::{Decoder, Encoding},
};
use crate::{
    api::{Api, BYTES_PER_TOKEN},
    profile::AgentName,
    text,
    trace::{Json, JsonObject},
};

/// A larger body is forwarded unread. It is twice what Anthropic's API accepts.
pub const MAX_REQUEST: usize = 64 << 20;

/// About what an image costs, whatever its size: providers scale it down.
const IMAGE_TOKENS: usize = 1600;
/// A much larger file may be a document or a recording, and counts as text of this fraction of its length.
const FILE_SHRINKAGE: usize = 50;

pub struct ModelRequest {
    pub origin: Origin,
    pub api: Api,
    pub agent: Option<AgentName>,
    /// The length of the body as it was sent.
    pub length: usize,
    /// Whether that says little of its tokens, since it is compressed or may hold files.
    is_opaque: bool,
    /// Parsing takes longer than forwarding, so it is left to whichever thread first needs it. The body is kept till then.
    content: LazyLock<Content, Box<dyn FnOnce() -> Content + Send>>,
}

/// What the body says. It is empty if that cannot be read.
#[derive(Default)]
pub struct Content {
    pub model: Option<String>,
    pub output_cap: Option<u64>,
    pub has_tools: bool,
    size: usize,
    /// A digest and the [size](ModelRequest::size) of each tool, message and instruction, if they were asked for.
    pub parts: Vec<(u64, usize)>,
}

impl ModelRequest {
    pub fn new(origin: &Origin, api: Api, head: &Parts, body: Vec<Bytes>, with_parts: bool) -> Self {
        let user_agent = head.headers.get(USER_AGENT).map(|value| value.as_bytes()).unwrap_or_default();
        let is_sender = |agent: &AgentName| user_agent.starts_with(agent.spec().wire.user_agent.as_bytes());
        let encoding = Encoding::of(&head.headers);
        let model = Api::model_in(head.uri.path()).map(str::to_owned);
        Self {
            origin: origin.clone(),
            api,
            agent: AgentName::ALL.into_iter().find(is_sender),
            length: body.iter().map(Bytes::len).sum(),
            is_opaque: encoding != Encoding::Identity || body.iter().any(|chunk| file_starts(chunk).next().is_some()),
            content: LazyLock::new(Box::new(move || {
                Content::read(api, model, &decode(encoding, body).unwrap_or_default(), with_parts)
            })),
        }
    }

    pub fn content(&self) -> &Content {
        &self.content
    }

    /// Returns how many bytes of text would come to as many tokens.
    pub fn size(&self) -> usize {
        if self.is_opaque && self.content().size > 0 { self.content().size } else { self.length }
    }
}

impl Content {
    fn read(api: Api, model_in_path: Option<String>, body: &[u8], with_parts: bool) -> Self {
        let json = crate::trace::lossy(body);
        let outer = JsonObject::parse(text::without_bom(&json).trim_start()).unwrap_or_default();
        let model = model_in_path.unwrap_or_else(|| outer.get("model").text().into());
        // Under a Google login, all but the model is wrapped.
        let fields = JsonObject::parse(outer.get("request").raw()).unwrap_or(outer);
        let at = |pointer: &&str| {
            let mut keys = pointer[1..].split('/');
            keys.next().map(|first| keys.fold(fields.get(first), Json::get))?.number()
        };
        let part = |item: Json| {
            let mut hasher = DefaultHasher::new();
            (&model, item.raw()).hash(&mut hasher);
            (hasher.finish(), size_as_text(item.raw().as_bytes()))
        };
        Self {
            output_cap: api.output_cap_fields().iter().find_map(at),
            has_tools: fields.get("tools").raw().contains('{'),
            size: size_as_text(body),
            parts: if with_parts { fields.values().flat_map(Json::items).map(part).collect() } else { Vec::new() },
            model: (!model.is_empty()).then(|| name(&model)),
        }
    }
}

/// Finds where the string of an inline file may start: after a key `data`, or in a `data:` URL.
fn file_starts(json: &[u8]) -> impl Iterator<Item = usize> {
    let after = |marker: &'static [u8]| memmem::find_iter(json, marker).map(|found| found + marker.len());
    after(br#""data""#).merge(after(b";base64,"))
}

/// Returns the length of `json`, with each inline file in it counted as text of its likely cost.
fn size_as_text(json: &[u8]) -> usize {
    let mut size = json.len();
    let mut counted_to = 0;
    for start in file_starts(json) {
        if start < counted_to {
            continue;
        }
        let opening = json[start..].iter().take(8).take_while(|byte| b" :\"".contains(byte)).count();
        let is_base64 = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/=-_\\".contains(byte);
        let length = json[start + opening..].iter().take_while(is_base64).count();
        size -= length - length.min((IMAGE_TOKENS * BYTES_PER_TOKEN).max(length / FILE_SHRINKAGE));
        counted_to = start + opening + length;
    }
    size
}

/// Returns a client's text as a name that is safe to show.
fn name(model: &str) -> String {
    let known = text::secret::redact_known(&text::printable(&model[..model.floor_char_boundary(1024)]));
    text::shorten(&known, 128).into()
}

fn decode(encoding: Encoding, body: Vec<Bytes>) -> Option<Vec<u8>> {
    struct Limited(Vec<u8>);
    impl Write for Limited {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if self.0.len() > MAX_REQUEST { Err(io::ErrorKind::FileTooLarge.into()) } else { self.0.write(bytes) }
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut decoder = Decoder::new(encoding, Limited(Vec::with_capacity(body.iter().map(Bytes::len).sum())))?;
    body.into_iter().try_for_each(|chunk| decoder.feed(&chunk)).ok()?;
    Some(std::mem::take(&mut decoder.sink().0))
}
