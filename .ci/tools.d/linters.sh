# shellcheck shell=bash
pip_install linters ruff mypy
# For the script and the style of the report's page.
npm_install linters @biomejs/biome typescript
