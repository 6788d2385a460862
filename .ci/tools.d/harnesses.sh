# shellcheck shell=bash
# Real harnesses, for `preflight rehearse -- CMD`.
pip_install harnesses mini-swe-agent==2.4.6 litellm==1.115.1 inspect-ai==0.3.299 claude-agent-sdk==0.2.205
npm_install codex-sdk @openai/codex-sdk@0.169.0
# What a test compiles is thrown away, and compiling every package is slow. These imports compile what is used.
HOME=$TOOLS/harnesses/home LITELLM_LOCAL_MODEL_COST_MAP=True "$TOOLS/harnesses/bin/python" \
  -c 'import claude_agent_sdk, inspect_ai._cli.main, litellm, minisweagent.run.mini, openai.resources' >/dev/null 2>&1
