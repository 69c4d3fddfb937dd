# The files come ready from scripts/package, so nothing is stripped or split off here.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# RHEL 8's rpm reads this format and this compression, whatever a newer rpmbuild would choose.
%global _rpmformat 4
%global _binary_payload w6.gzdio
# The compiled policies are ELF files, but no libraries.
%global __requires_exclude_from ^/usr/(lib/brokerguard|share)/
%global __provides_exclude_from ^/usr/(lib/brokerguard|share)/

Name: brokerguard
Version: @VERSION@
Release: @REVISION@
Summary: Agent that watches and guards a Kafka broker
License: Apache-2.0
Packager: @PACKAGER@
Requires: glibc >= @GLIBC@
Requires(pre): /usr/sbin/useradd
Recommends: ca-certificates
Recommends: krb5-libs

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
        if [ "$(systemctl show --property Restart,RestartKillSignal brokerguard.service)" = Restart=always ] &&
            systemctl is-active --quiet brokerguard.service; then
            # Before 244, systemd restarts with SIGTERM, which would undo the actions.
            systemctl kill --kill-who=main --signal=USR2 brokerguard.service || true
        else
            systemctl try-restart brokerguard.service || true
        fi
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
/usr/lib/brokerguard
/usr/lib/systemd/system/brokerguard.service
/usr/share/bash-completion/completions/brokerguard
/usr/share/fish/vendor_completions.d/brokerguard.fish
/usr/share/zsh/site-functions/_brokerguard
%doc /usr/share/man/man1/brokerguard.1.gz
%doc /usr/share/doc/brokerguard
