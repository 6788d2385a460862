//! What an agent's MCP client speaks, and what it refuses from a server.

/// The agents' MCP libraries differ most in what they make of a server that bends the protocol.
#[derive(Clone, Copy)]
pub struct Dialect {
    /// It speaks MCP 2026-07-28 to this server.
    pub is_stateless: bool,
    /// Under that version, it demands cache hints in the reply to `server/discover`.
    pub needs_cache_hints: bool,
    /// It refuses a version that it does not know, and a null in the reply to `initialize`. It asks for tools only if
    /// that reply declares them.
    pub checks_greeting: bool,
    pub takes_null_cursor: bool,
    pub follows_cursor: bool,
    pub stray_events: StrayEvents,
    /// It tries server-sent events at an address that refuses streamable HTTP.
    pub falls_back_to_sse: bool,
}

/// Which server-sent events it passes over, of those that hold no message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StrayEvents {
    None,
    /// Those with a type of their own, such as `ping`.
    Named,
    All,
}

impl Dialect {
    /// The TypeScript SDK's, in version 1.
    pub(super) const TYPESCRIPT: Self = Self {
        is_stateless: false,
        needs_cache_hints: false,
        checks_greeting: true,
        takes_null_cursor: false,
        follows_cursor: true,
        stray_events: StrayEvents::Named,
        falls_back_to_sse: false,
    };
}
