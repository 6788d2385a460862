//! The bodies of the messages that are forwarded.

use std::{
    collections::VecDeque,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use http_body_util::{BodyExt, Empty, Full, combinators::UnsyncBoxBody};
use hyper::{
    Response, StatusCode,
    body::{Body as HttpBody, Bytes, Frame, Incoming, SizeHint},
};
use tokio::{sync::oneshot, time::timeout};

use super::upstream::describe;
use crate::{Error, Result, api, text::human};

/// The longest that the other end may be silent within a request. Clients have shorter timeouts of their own.
pub const MAX_SILENCE: Duration = Duration::from_secs(3600);

pub type Body = UnsyncBoxBody<Bytes, Error>;

pub fn empty() -> Body {
    Empty::new().map_err(describe).boxed_unsync()
}

pub fn passed_on(body: Incoming) -> Body {
    body.map_err(describe).boxed_unsync()
}

/// Returns an error of the meter's own, which the clients of every API can read.
pub fn refusal(status: StatusCode, message: &str) -> Response<Body> {
    let response = api::server::error(status, &format!("preflight: {message}"));
    response.map(|text| Full::from(text).map_err(describe).boxed_unsync())
}

pub fn silence() -> Error {
    Error::new(format!("nothing came for {}", human(MAX_SILENCE)))
}

/// A body of which the start, or all, has been read ahead.
pub struct Buffered {
    pub chunks: VecDeque<Bytes>,
    rest: Option<Incoming>,
    /// It is dropped with the body, which tells its receiver that the memory is free.
    pub upload: Option<oneshot::Sender<()>>,
}

impl Buffered {
    /// Reads to the end, or until more than `limit` bytes have come.
    pub async fn read(mut body: Incoming, limit: usize) -> Result<Self> {
        let mut chunks = VecDeque::new();
        let mut length = 0;
        while length <= limit {
            let Some(frame) = timeout(MAX_SILENCE, body.frame()).await.map_err(|_| silence())? else {
                return Ok(Self { chunks, rest: None, upload: None });
            };
            if let Ok(chunk) = frame.map_err(describe)?.into_data() {
                length += chunk.len();
                chunks.push_back(chunk);
            }
        }
        Ok(Self { chunks, rest: Some(body), upload: None })
    }
}

impl HttpBody for Buffered {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>>>> {
        match (self.chunks.pop_front(), &mut self.rest) {
            (Some(chunk), _) => Poll::Ready(Some(Ok(Frame::data(chunk)))),
            (None, Some(rest)) => Pin::new(rest).poll_frame(cx).map_err(describe),
            (None, None) => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.chunks.is_empty() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.rest {
            None => SizeHint::with_exact(self.chunks.iter().map(|chunk| chunk.len() as u64).sum()),
            Some(_) => SizeHint::default(),
        }
    }
}
