//! What differs between the APIs.

use serde_json::Value;

use super::{ModelRequest, reply::Completion};

pub(super) trait WireFormat {
    /// Fills in the fields of `request` that the APIs spell differently.
    fn read(&self, body: &Value, request: &mut ModelRequest);
    /// Returns the body of a response that is not streamed.
    fn body(&self, completion: &Completion) -> Value;
    /// Returns the server-sent events of one that is.
    fn events(&self, completion: &Completion) -> Vec<Value>;
}
