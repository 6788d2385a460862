use super::{fails, passes};

faults! {
    missing_file: "file" => |m| {
        m.write("~/tool.j2", "model = {{ model }}\n");
        m.profile("vars.model = 'glm'\nfiles.'~/deep/er/tool.ini' = { template = 'tool.j2', mode = '0600' }");
        fails().then(|m| assert_eq!(m.read("~/deep/er/tool.ini"), "model = glm\n"))
    };
    file_behind_a_symlink: "file" => |m| {
        m.sh("echo old >real; chmod 640 real; ln -s \"$PWD/real\" ~/link").expect(0);
        m.profile("files.'~/link'.content = 'new'");
        fails().then(|m| assert_eq!(m.read("real"), "new"))
    };
    folder_in_a_files_place: "file" => |m| {
        m.write("~/tool/x", "");
        m.profile("files.'~/tool'.content = 'new'");
        fails().naming("folder").by_hand(|m| drop(m.sh("rm -r ~/tool; printf new >~/tool").expect(0)))
    };
    link_to_another_target: "file" => |m| {
        m.sh("cd; touch old new; ln -s old link").expect(0);
        m.profile("files.'~/link'.link = 'new'");
        fails().naming("leads to old")
    };
    missing_line: "file" => |m| {
        m.write("~/shared", "theirs");
        m.profile("files.'~/shared'.lines = ['ours']");
        fails().naming("`ours`").then(|m| assert_eq!(m.read("~/shared"), "theirs\nours\n"))
    };
    folder_with_another_mode: "dir" => |m| {
        m.sh("mkdir -m 755 ~/keys").expect(0);
        m.profile("dirs.'~/keys'.mode = '0700'");
        fails().naming("0755")
    };
    missing_workspace: "dir" => |m| {
        m.profile("run.workspace = '~/repo'");
        fails().by_hand(|m| drop(m.sh("mkdir ~/repo").expect(0)))
    };
    variable: "env" => |m| {
        m.write("~/.bashrc", "case $- in *i*) ;; *) return ;; esac");
        m.profile("run.path = ['~/my bin']\nenv.ODD = \"it's $HOME `id`\\n\"");
        fails().then(|m| {
            for file in [".bashrc", ".profile"] {
                let shown = m.sh(&format!(". ~/{file}; printf %s \"$ODD${{PATH%%:*}}\"")).expect(0).stdout;
                assert_eq!(shown, format!("it's $HOME `id`\n{}", m.path("~/my bin").display()));
            }
        })
    };
    secret: "secret" => |m| {
        m.set("SOURCE", "a value's worth");
        m.profile("secrets.WORKER_KEY.env = 'SOURCE'");
        fails().then(|m| assert_eq!(m.sh(". ~/.config/preflight/env.sh; printenv WORKER_KEY").stdout, "a value's worth\n"))
    };
    missing_program: "program" => |m| {
        m.profile("programs.jq = '*'");
        fails().by_hand(|m| drop(m.program("jq", "")))
    };
    old_program: "program" => |m| {
        m.program("jq", "echo jq-1.5");
        m.profile("programs.jq = '>=1.6'");
        fails().naming("1.5").by_hand(|m| drop(m.program("jq", "echo jq-1.7.1")))
    };
    missing_agent: "program" => |m| {
        m.profile("imports = ['codex']");
        fails().by_hand(|m| m.agent("codex", "0.177.4"))
    };
    setting: "setting" => |m| {
        m.codex("\u{feff}# mine\r\nmodel = 'old' # why\r\n\r\n[tui]\r\nnotifications = true");
        m.profile("[codex]\nmodel = 'new'\ntui.animations = false\n[claude]\nenv.LOG = 'info'");
        fails().then(|m| {
            let expected = "\u{feff}# mine\r\nmodel = \"new\" # why\r\n\r\n[tui]\r\nnotifications = true\r\nanimations = false";
            assert_eq!(m.read("~/.codex/config.toml"), expected);
        })
    };
    setting_that_a_flag_overrides: "setting" => |m| {
        m.codex("model = 'new'");
        m.profile("codex.model = 'new'\nrun.flags.codex = ['-m', 'old']");
        fails().naming("--model").by_hand(|m| m.profile("codex.model = 'new'"))
    };
    setting_that_the_system_gives: "setting" => |m| {
        m.write(m.root().join("etc/codex/config.toml"), "model = 'new'");
        m.profile("codex.model = 'new'");
        passes()
    };
    server_to_define: "setting" => |m| {
        m.codex("");
        m.claude("{}");
        m.profile("[mcp.lab]\ncommand = 'lab'\nargs = ['mcp']\n[mcp.web]\nurl = 'http://127.0.0.1:1/mcp'");
        fails()
    };
    server_to_adjust_that_is_not_there: "setting" => |m| {
        m.codex("");
        m.profile("mcp.lab.env.LOG = 'info'");
        fails().by_hand(|m| m.codex("mcp_servers.lab.command = 'lab'"))
    };
    command: "command" => |m| {
        m.profile("[commands.marked]\ncheck = 'test -e mark || { echo unmarked >&2; exit 3; }'\nfix = 'touch mark'");
        fails().naming("status 3").naming("unmarked").not_undone()
    };
    endless_command: "command" => |m| {
        m.profile("[commands.slow]\ncheck = 'test -e ~/quick || sleep 600'\ntimeout = '2s'");
        fails().naming("did not finish").by_hand(|m| drop(m.write("~/quick", "")))
    };
}
