# The files come ready from scripts/package, so nothing is stripped or split off here.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: brokerguard
Version: @VERSION@
Release: @REVISION@
Summary: Agent that watches and guards a Kafka broker
License: Apache-2.0
Packager: @PACKAGER@
Requires: glibc >= @GLIBC@
Requires(pre): /usr/sbin/useradd

%description
It reads the broker's JMX with no JVM of its own, pushes OTLP to any collector,
and runs sandboxed policies that say what is wrong, why, and what to do.

%install
cp -a "%{staged}/." "%{buildroot}"

%pre
getent group brokerguard >/dev/null || groupadd --system brokerguard
getent passwd brokerguard >/dev/null ||
    useradd --system --gid brokerguard --home-dir /var/lib/brokerguard --shell /sbin/nologin brokerguard

%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    # The argument counts the versions installed. Only a service that runs is restarted.
    if [ "$1" -gt 1 ]; then
        systemctl try-restart brokerguard.service || true
    fi
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now brokerguard.service || true
fi

%postun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi

%files
%defattr(-,root,root,-)
%dir /etc/brokerguard
%dir /etc/brokerguard/conf.d
%dir /etc/brokerguard/plugins
/usr/bin/brokerguard
/usr/lib/systemd/system/brokerguard.service
/usr/share/bash-completion/completions/brokerguard
/usr/share/fish/vendor_completions.d/brokerguard.fish
/usr/share/zsh/site-functions/_brokerguard
%doc /usr/share/man/man1/brokerguard.1.gz
%doc /usr/share/doc/brokerguard
