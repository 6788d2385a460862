//! Made-up subscription logins, and what a provider must answer for an agent to accept them.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::support::Machine;

/// The start of 2100 in Unix seconds, so that no agent tries to renew a login.
const EXPIRY: u64 = 4_102_444_800;
const EMAIL: &str = "tester@example.com";
const ACCOUNT: &str = "dummy-account";

pub fn claude(machine: &Machine) {
    let login = json!({
        "accessToken": "dummy-access", "refreshToken": "dummy-refresh", "expiresAt": EXPIRY * 1000,
        "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
    });
    machine.write("~/.claude/.credentials.json", json!({"claudeAiOauth": login}).to_string());
}

pub fn codex(machine: &Machine) {
    let token = chatgpt_token();
    let tokens =
        json!({"id_token": token, "access_token": token, "refresh_token": "dummy-refresh", "account_id": ACCOUNT});
    let login = json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": jiff::Timestamp::now()});
    machine.write("~/.codex/auth.json", login.to_string());
}

pub fn gemini(machine: &Machine) {
    let login = json!({
        "access_token": "dummy-access", "refresh_token": "dummy-refresh", "token_type": "Bearer",
        "expiry_date": EXPIRY * 1000,
    });
    machine.write("~/.gemini/oauth_creds.json", login.to_string());
    let settings = json!({"security": {"auth": {"selectedType": "oauth-personal"}}});
    machine.write("~/.gemini/settings.json", settings.to_string());
}

pub fn opencode(machine: &Machine) {
    let login = json!({
        "type": "oauth", "access": chatgpt_token(), "refresh": "dummy-refresh", "expires": EXPIRY * 1000,
        "accountId": ACCOUNT,
    });
    machine.write("~/.local/share/opencode/auth.json", json!({"openai": login}).to_string());
}

/// Returns a JSON Web Token whose signature is a placeholder. The agents only read its claims.
fn chatgpt_token() -> String {
    let account = json!({"chatgpt_plan_type": "pro", "chatgpt_account_id": ACCOUNT, "chatgpt_user_id": "dummy-user"});
    let claims = json!({"email": EMAIL, "exp": EXPIRY, "https://api.openai.com/auth": account});
    let parts = [json!({"alg": "none", "typ": "JWT"}).to_string(), claims.to_string(), "dummy".into()];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".")
}

/// Returns the reply at `path`, if a login needs one there.
pub fn side_reply(path: &str) -> Option<Value> {
    Some(match path {
        // codex 0.177 sends its turns to the origin that this names, and sends none without it.
        "/backend-api/wham/accounts/check" => json!({"accounts": [{
            "id": ACCOUNT, "workspace_backend_origin": "https://us.chatgpt.com",
            "account_routing_override": "NO_CONSTRAINT",
        }]}),
        "/tokeninfo" => json!({"expires_in": 3600, "scope": "https://www.googleapis.com/auth/cloud-platform"}),
        "/oauth2/v2/userinfo" => json!({"email": EMAIL}),
        "/v1internal:loadCodeAssist" => {
            json!({"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "dummy-project"})
        }
        _ => return None,
    })
}
