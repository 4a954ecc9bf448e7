# Wraps the tree that build.sh has laid out, and leaves its binary as it is.
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: gpufarm
Version: %{farm_version}
Release: 1
Summary: Distributed multi-GPU test farm
License: MIT OR Apache-2.0
Requires(post): /usr/bin/systemd-sysusers

%description
Tells you which GPUs of a fleet you can trust, and shows the evidence. The one
program, farmctl, is the coordinator, the agent and the command line.

%install
cp -a "%{farm_tree}/." "%{buildroot}"

%post
systemd-sysusers gpufarm.conf

%preun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now gpufarm-agent.service gpufarm-coordinator.service || true
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    [ "$1" -eq 0 ] || systemctl try-restart gpufarm-coordinator.service gpufarm-agent.service || true
fi

%files
%config(noreplace) /etc/gpufarm
/usr/bin/farmctl
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
/usr/share/gpufarm
%doc /usr/share/doc/gpufarm
%doc /usr/share/man/man1/*
