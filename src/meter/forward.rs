//! Forwards a request for a model, and its reply.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http_body_util::BodyExt;
use hyper::{
    Request, Response, StatusCode,
    body::{Body as HttpBody, Bytes, Frame, Incoming, SizeHint},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, Sleep, sleep, timeout},
};

use super::{
    Relay,
    body::{self, Body, Buffered, MAX_SILENCE, refusal, silence},
    connection::{Connection, Target},
    exchange::Exchange,
    queue,
    record::Outcome,
    request::{MAX_REQUEST, ModelRequest},
    upstream::describe,
};
use crate::{Error, Result, api::Api};

/// A smaller body is kept until its reply begins. A larger one is parsed soon, to be rid of it.
const SMALL_BODY: usize = 16 << 10;
/// How long that is put off, so that sending comes first.
const PARSE_DELAY: Duration = Duration::from_millis(2);
/// How many large bodies are taken in at once. A burst of them waits in the kernel's buffers, and not in ours.
pub const MAX_UPLOADS: usize = 16;
/// The longest that one counts as being taken in, so that a slow one holds nobody up.
const UPLOAD_TIME: Duration = Duration::from_millis(250);
/// The most that is read of a 429 before it is passed on.
const MAX_REFUSAL: usize = 1 << 20;

pub async fn to_model(
    connection: &Connection,
    target: &Target,
    api: Api,
    request: Request<Incoming>,
) -> Response<Body> {
    let (relay, route) = (&connection.relay, &target.route);
    let (head, body) = request.into_parts();
    let upload = if body.size_hint().lower() > SMALL_BODY as u64 { Some(start_upload(relay).await) } else { None };
    let mut body = match Buffered::read(body, MAX_REQUEST).await {
        Ok(body) => body,
        Err(error) => return refusal(StatusCode::BAD_REQUEST, &format!("the request broke off: {error}")),
    };
    body.upload = upload;
    let with_parts = relay.pacer.as_ref().is_some_and(|pacer| pacer.estimator.is_cache_free());
    let request = Arc::new(ModelRequest::new(&route.origin, api, &head, body.chunks.clone().into(), with_parts));
    if request.length > SMALL_BODY {
        let request = request.clone();
        relay.spawn(async move {
            sleep(PARSE_DELAY).await;
            request.content();
        });
    }
    let mut exchange = match queue::admit(connection, request, target.is_paced, || body.upload = None).await {
        Ok(exchange) => exchange,
        Err(refusal) => return refusal,
    };

    exchange.start_sending();
    let (head, body) = match connection.upstream.send(route, Request::from_parts(head, body.boxed_unsync())).await {
        Ok(response) => response.into_parts(),
        Err(failure) => {
            exchange.fail(Outcome::Broken, &failure.error, failure.was_sent);
            return refusal(StatusCode::BAD_GATEWAY, &failure.error.message);
        }
    };
    if let Some(outcome) = Outcome::of_refusal(&head.headers) {
        exchange.fail(outcome, &Error::new("a meter on the way refused it"), false);
        return Response::from_parts(head, body::passed_on(body));
    }
    exchange.begin_reply(&head);
    if head.status != StatusCode::TOO_MANY_REQUESTS {
        return Response::from_parts(head, Watched::new(relay, body, exchange).boxed_unsync());
    }
    // The hold must be in place before the client hears, or its next request would go at once.
    let body = Buffered::read(body, MAX_REFUSAL).await;
    exchange.end_with_429(&head.headers, body.iter().flat_map(|body| &body.chunks).cloned().collect()).await;
    match body {
        Ok(body) => Response::from_parts(head, body.boxed_unsync()),
        Err(error) => refusal(StatusCode::BAD_GATEWAY, &format!("the provider's 429 broke off: {error}")),
    }
}

/// Waits until another large body may be taken in. Dropping the result lets the next one in.
async fn start_upload(relay: &Arc<Relay>) -> oneshot::Sender<()> {
    let permit = relay.uploads.clone().acquire_owned().await;
    let (upload, ended) = oneshot::channel();
    relay.spawn(async move {
        let _ = timeout(UPLOAD_TIME, ended).await;
        drop(permit);
    });
    upload
}

enum Piece {
    Chunk(Bytes),
    /// The body is over, or has broken off with this error.
    End(Option<Error>),
}

/// A model's reply. Each piece that the client takes is also sent to a task that reads it.
struct Watched {
    body: Incoming,
    copies: mpsc::UnboundedSender<Piece>,
    deadline: Pin<Box<Sleep>>,
}

impl Watched {
    fn new(relay: &Arc<Relay>, body: Incoming, exchange: Exchange) -> Self {
        let (copies, pieces) = mpsc::unbounded_channel();
        if body.is_end_stream() {
            let _ = copies.send(Piece::End(None));
        }
        // The client gets each piece before it is read here. But a budget must know of it before the next request.
        relay.spawn(Reading { exchange, pieces, unread: Vec::new() }.run(relay.budget.is_none()));
        Self { body, copies, deadline: Box::pin(sleep(MAX_SILENCE)) }
    }
}

impl HttpBody for Watched {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>>>> {
        let next = match Pin::new(&mut self.body).poll_frame(cx) {
            Poll::Ready(next) => next.map(|frame| frame.map_err(describe)),
            Poll::Pending if self.deadline.as_mut().poll(cx).is_pending() => return Poll::Pending,
            Poll::Pending => Some(Err(silence())),
        };
        if let Some(Ok(frame)) = &next
            && let Some(chunk) = frame.data_ref()
        {
            self.deadline.as_mut().reset(Instant::now() + MAX_SILENCE);
            let _ = self.copies.send(Piece::Chunk(chunk.clone()));
        }
        let error = next.as_ref().and_then(|frame| frame.as_ref().err().cloned());
        if next.is_none() || error.is_some() || self.body.is_end_stream() {
            let _ = self.copies.send(Piece::End(error));
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// The task that reads a reply. It shares the connections' thread, so it is never far behind.
struct Reading {
    exchange: Exchange,
    pieces: mpsc::UnboundedReceiver<Piece>,
    unread: Vec<Piece>,
}

impl Reading {
    async fn run(mut self, gives_way: bool) {
        while self.pieces.recv_many(&mut self.unread, 1).await > 0 {
            if gives_way {
                tokio::task::yield_now().await;
            }
            self.catch_up();
            self.exchange.request.content();
        }
    }

    fn catch_up(&mut self) {
        let later = std::iter::from_fn(|| self.pieces.try_recv().ok());
        for piece in self.unread.drain(..).chain(later) {
            match piece {
                Piece::Chunk(chunk) => self.exchange.read(&chunk),
                Piece::End(error) => self.exchange.end(error.as_ref()),
            }
        }
    }
}

/// What the client has had still counts if the meter stops.
impl Drop for Reading {
    fn drop(&mut self) {
        self.catch_up();
    }
}
