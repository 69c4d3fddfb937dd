# shellcheck shell=sh
# Checks the config as it would be with the first file in place of the second.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -a /etc/brokerguard/. "$copy"
install -m 640 -g brokerguard "$1" "$copy/conf.d/$(basename "$2")"
/usr/bin/brokerguard validate --config "$copy/brokerguard.toml"
