//! Servers that are written where their agent does not look.

use super::{
    mcp::{LAB, LAB_JSON},
    passes, warns,
};
use crate::support::Machine;

fn mend_project_file(machine: &mut Machine) {
    machine.write(".mcp.json", LAB_JSON);
}

faults! {
    project_file_in_another_clients_form: "agent.config" => |m| {
        m.claude("{}");
        m.write(".mcp.json", LAB_JSON.replace("mcpServers", "servers"));
        warns().naming("mcpServers").naming(".mcp.json").by_hand(mend_project_file)
    };
    project_file_without_the_outer_table: "agent.config" => |m| {
        m.claude("{}");
        m.write(".mcp.json", r#"{"lab": {"command": "lab"}}"#);
        warns().naming("lab").by_hand(mend_project_file)
    };
    list_in_place_of_the_table: "agent.config" => |m| {
        m.claude("{}");
        m.write(".mcp.json", r#"{"mcpServers": [{"command": "lab"}]}"#);
        warns().naming("mcpServers").by_hand(mend_project_file)
    };
    project_file_with_no_servers: "agent.config" => |m| {
        m.claude("{}");
        m.write(".mcp.json", r#"{"$schema": "x"}"#);
        passes()
    };
    file_in_the_projects_folder_of_settings: "agent.config" => |m| {
        m.claude("{}");
        m.write(".claude/mcp.json", LAB_JSON);
        warns().naming(".claude/mcp.json").naming("lab").by_hand(mend_project_file)
    };
    json_file_beside_codexs_settings: "agent.config" => |m| {
        m.codex("");
        m.write("~/.codex/config.json", LAB_JSON);
        warns().naming("config.json").by_hand(|m| m.codex(LAB))
    };
    file_of_another_agent: "agent.config" => |m| {
        m.opencode("{}");
        m.write(".mcp.json", LAB_JSON);
        passes()
    };
    table_of_another_agent_in_codex: "agent.config" => |m| {
        m.codex(&LAB.replace("mcp_servers", "mcp"));
        warns().naming("mcp").by_hand(|m| m.codex(LAB))
    };
    table_of_another_client_in_gemini: "agent.config" => |m| {
        m.gemini(&LAB_JSON.replace("mcpServers", "servers"));
        warns().naming("servers").by_hand(|m| m.gemini(LAB_JSON))
    };
}
