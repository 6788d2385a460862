# shellcheck shell=bash
# Real clients of the scripted model. The last one falls back to a small output cap for a model that it does not know.
pip_install clients anthropic openai langchain-anthropic==1.9.3
