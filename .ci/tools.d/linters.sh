# shellcheck shell=bash
pip_install linters ruff mypy
