# shellcheck shell=bash
# The report's page is tested in a real browser.
apt_install chromium fonts-dejavu-core
npm_install browser playwright-core
